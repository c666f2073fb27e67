"""Two replicas under load, through every fault that the manual says they survive."""

import random
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from tests.components import eventually
from tests.service.mounts import filled, private_mounts
from tests.service.running import expect_problem, labelled_rows, run
from tests.service.traffic import ROWS, Traffic

KILLS = 50
# The same job may be unlucky again and again.
JOBS = {"job_lease_seconds": 2, "job_attempts": KILLS + 1}


def kill_at_random(fleet, start, traffic):
    """Replace a server, a worker or a fit's process. Return whether there was one to kill."""
    at = random.randrange(len(fleet))
    victim, is_worker = fleet[at], at == 2
    if random.random() < 0.25:
        with suppress(psutil.NoSuchProcess, IndexError):
            victim.fit_processes()[0].kill()
            return True
        return False
    victim.close()
    if not is_worker:
        time.sleep(0.1)
        traffic.urls[at] = fleet[1 - at].url
    fleet[at] = start(worker=is_worker, **victim.settings)
    if not is_worker:
        traffic.urls[at] = fleet[at].url
    return True


@pytest.mark.setups("shared")
def test_kills_outages_and_corruption_lose_nothing_and_give_no_wrong_answer(
    start, store, postgres, minio
):
    fleet = [start(**JOBS), start(fit_workers=0), start(worker=True, **JOBS)]
    damaged = fleet[0].fit("damaged", **labelled_rows(seed=10**7))
    with Traffic(server.url for server in fleet[:2]) as traffic:
        store.truncate(damaged)
        kills = 0
        while kills < KILLS:
            time.sleep(random.uniform(0, 0.3))
            if kill_at_random(fleet, start, traffic):
                kills += 1
                if kills % 10 == 0:
                    traffic.await_progress()
        for component, code in [(postgres, "database_unavailable"), (minio, "store_unavailable")]:
            traffic.failures.clear()
            with component.stopped():
                answered = len(traffic.answers)
                eventually(lambda code=code: traffic.failures[code])
                eventually(lambda answered=answered: len(traffic.answers) > answered + 100)
            traffic.await_progress()

    traffic.audit(fleet[1])
    expect_problem(409, "broken_version", fleet[0].promote("damaged", 1, alias="shadow"))
    checked = run("verify", **store.settings)
    assert checked.stderr.count("cannot be loaded") == checked.stderr.count("'damaged'") == 1
    assert "owns" not in checked.stdout
    logs = "".join(path.read_text() for path in fleet[0].log_file.parent.glob("*.log"))
    assert "Traceback" not in logs


@pytest.mark.setups("folder")
def test_a_full_disk_stops_writes_alone_and_loses_nothing(start, store):
    store.folder.mkdir()
    with private_mounts('mount -t tmpfs -o size=32m none "$1"', store.folder) as (wrapper, root):
        fleet = [start(wrapper=wrapper), start(wrapper=wrapper, fit_workers=0)]
        with Traffic(server.url for server in fleet) as traffic:
            traffic.await_progress()
            with filled(root / store.folder.relative_to("/")):
                failures, answered = traffic.failures, len(traffic.answers)
                eventually(lambda: failures["store_unavailable"] + failures["database_unavailable"])
                eventually(lambda: len(traffic.answers) > answered + 100)
                for server in fleet:
                    server.use("live", "predict", X=ROWS)
            traffic.await_progress()

        for server in fleet:
            server.kill()
        traffic.audit(start(wrapper=wrapper))


@pytest.mark.setups("shared")
def test_promotions_and_a_rolling_restart_fail_no_request(start):
    # A busy machine must not pass for a database that hangs.
    start = partial(start, drain_seconds=3, record_seconds=60)
    fleet = [start() for _ in range(2)]
    with Traffic(server.url for server in fleet) as traffic:
        for at, old in enumerate(fleet):
            traffic.await_progress()
            fleet[at] = start()
            traffic.urls.append(fleet[at].url)
            old.process.terminate()
            eventually(lambda old=old: old.http.get("/readyz").status_code == 503)
            traffic.urls = [url for url in traffic.urls if url != old.url]
            assert old.process.wait(60) == 0
        traffic.await_progress()

    assert traffic.failures == {}
    traffic.audit(fleet[0])
