"""What each release stored still opens, and gives the answers that it gave then."""

import json
import shutil
from unittest.mock import ANY

import pytest

import chartwise
from chartwise.kinds.registry import KINDS
from tests.service.keep import KEPT
from tests.service.running import expect, run

RELEASES = sorted(path.name for path in KEPT.iterdir())


def assert_holds(now, then, place):
    """Replies may gain members, and their numbers may differ by rounding."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_holds(now[name], value, f"{place} {name}")
    elif isinstance(then, list):
        for one, other in zip(now, then, strict=True):
            assert_holds(one, other, place)
    else:
        near = pytest.approx(then, rel=1e-6, abs=1e-9) if isinstance(then, float) else then
        assert now == near, place


def test_an_artifact_of_every_kind_is_kept_and_opens_without_the_service():
    kinds = {chartwise.load(path).spec.kind for path in KEPT.glob("*/objects/artifacts/*.zip")}
    # No release has had this one yet.
    assert kinds | {"external"} == set(KINDS)


@pytest.mark.parametrize("release", RELEASES)
def test_a_kept_folder_can_be_served_or_restored(release, store, setup_name, start):
    if setup_name == "folder":
        shutil.copytree(KEPT / release, store.folder)
    else:
        run("restore", KEPT / release, **store.settings).check_returncode()
    server = start()

    for line in (KEPT / release / "exchanges.jsonl").read_text().splitlines():
        method, path, body, reply = json.loads(line)
        if "waiting" in reply:
            # These releases' alarm stopped at the first prediction without an outcome.
            # Of the ten groups, two have a first prediction that is still awaited.
            reply["alarm"] |= {"n": 8, "e_value": ANY}
            reply["waiting"]["pairs"] = 0
            reply["notes"] = [ANY if "is waiting" in note else note for note in reply["notes"]]
        assert_holds(expect(200, server.http.request(method, path, json=body)), reply, path)
    assert server.fit("monitored")["version"] > 2
