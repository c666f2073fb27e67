import hashlib
import io
import json
import os
import random
import zipfile
from collections import Counter
from functools import cache

import numpy as np
import pytest

import chartwise
from chartwise.kinds.registry import KINDS
from tests.core.samples import npy
from tests.examples import EXAMPLES, answers, example_rows, fit_example

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
ROWS = example_rows(4, seed=5)
NUMBERS = [0, 1, -1, 2, 3, 7, 1000, 2**31 - 1, 2**63, 0.5, -0.5, 1e-320, 1e308, -1e308]
VALUES = [*NUMBERS, None, True, "", "pca", "simplex", [], [0], [[]], {}]


@cache
def saved(name):
    file = io.BytesIO()
    fit_example(name).save(file)
    return file.getvalue()


def unpack(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        return manifest, {name: archive.read(name) for name in manifest["checksums"]}


def sign(manifest, files):
    """An artifact whose checksums are right, whatever it holds."""
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    text = json.dumps(manifest | {"checksums": checksums}).encode()
    members = {"manifest.json": text, "manifest.sha256": hashlib.sha256(text).hexdigest()}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (files | members).items():
            archive.writestr(name, data)
    return file.getvalue()


def change_bytes(data, draw, within=None):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(min(len(data), within or len(data)))
        data[at : at + draw.choice([1, 1, 1, 0, 9])] = draw.randbytes(1)
    return bytes(data)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def change_manifest(manifest, draw):
    found = list(places(manifest["model"]))
    (node, key), (other, other_key) = draw.choice(found), draw.choice(found)
    match draw.randrange(5), node[key]:
        case 0, _:
            del node[key]
        case 1, _:
            node[key] = json.loads(json.dumps(other[other_key]))
        case _, list(items) if items:
            node[key] = draw.choice([items[:-1], items + items[-1:], items[::-1], []])
        case _, bool(flag):
            node[key] = not flag
        case _, int() | float():
            node[key] = draw.choice(NUMBERS)
        case _:
            node[key] = draw.choice(VALUES)


def change_array(data, draw):
    array = np.load(io.BytesIO(data))
    if not array.size or draw.random() < 0.1:
        return change_bytes(data, draw, within=128)
    if draw.random() < 0.4:
        shapes = [array[:-1], array[:0], array[..., :-1], array[..., :0], array[None], array.T]
        return npy(draw.choice([*shapes, array.repeat(2, -1), array[::-1]]).copy())
    value = np.array(draw.choice([*NUMBERS, np.nan, np.inf]), float).astype(array.dtype)
    array.reshape(-1)[draw.choice([draw.randrange(array.size), slice(None)])] = value
    return npy(array)


def mutant(data, draw):
    if draw.random() < 0.1:
        return change_bytes(data, draw)
    manifest, files = unpack(data)
    for _ in range(draw.choice([1, 1, 2])):
        if draw.random() < 0.5:
            change_manifest(manifest, draw)
        else:
            name = draw.choice(sorted(files))
            files[name] = change_array(unpack(data)[1][name], draw)
    return sign(manifest, files)


def test_the_examples_cover_every_kind():
    assert {spec["kind"] for spec, _ in EXAMPLES.values()} == set(KINDS)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_model_is_saved_as_the_same_bytes_and_loads_with_the_same_answers(name):
    model, loaded, file = fit_example(name), chartwise.load(io.BytesIO(saved(name))), io.BytesIO()
    loaded.save(file)

    assert file.getvalue() == saved(name)
    np.testing.assert_equal(answers(loaded, ROWS), answers(model, ROWS))


@pytest.mark.parametrize("name", EXAMPLES)
# Finite nonsense may overflow. It must not crash.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_mutated_artifact_is_refused_or_can_be_used(name):
    outcomes = Counter()
    for seed in range(ROUNDS):
        data = mutant(saved(name), random.Random(f"{name} {seed}"))
        try:
            model = chartwise.load(io.BytesIO(data))
            outcomes["loaded"] += 1
            model.fit.warm_up()
            model.summary(), model.fitted(), model.fit.row_cost
            answers(model, ROWS)
        except chartwise.ChartwiseError:
            outcomes["refused"] += 1
        except Exception as error:
            pytest.fail(f"seed {seed}: {error!r}")
    assert min(outcomes["loaded"], outcomes["refused"]) > ROUNDS / 20


def test_an_array_of_objects_is_never_unpickled():
    manifest, files = unpack(saved("pca"))
    files["arrays/0.npy"] = npy(np.array([print], dtype=object))

    with pytest.raises(chartwise.InvalidArtifact, match="must hold float64"):
        chartwise.load(io.BytesIO(sign(manifest, files)))


def test_a_later_format_asks_for_an_upgrade():
    manifest, files = unpack(saved("pca"))

    with pytest.raises(chartwise.InvalidArtifact, match="Upgrade chartwise"):
        chartwise.load(io.BytesIO(sign(manifest | {"format_version": 99}, files)))


@pytest.mark.parametrize("name", ["chart-typed", "pipeline-typed", "recalibrated"])
def test_a_field_that_this_release_does_not_know_is_refused(name):
    manifest, files = unpack(saved(name))
    structs = [
        manifest,
        *(node[key] for node, key in places(manifest) if isinstance(node[key], dict)),
    ]
    for struct in structs:
        # These are mappings, whose keys are data.
        if struct and not any(
            key[0].isdigit() or key in ("e", "converged", "arrays/0.npy") for key in struct
        ):
            struct["clipping"] = 1
            with pytest.raises(chartwise.InvalidArtifact, match="clipping"):
                chartwise.load(io.BytesIO(sign(manifest, files)))
            del struct["clipping"]
    assert len(structs) > 10 and manifest["format_version"] == 2


def test_a_manifest_that_would_swell_in_memory_is_refused():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", b"[]," * 2**25)

    with pytest.raises(chartwise.LimitExceeded, match="manifest"):
        chartwise.load(file)
