import io
import json
import zipfile
import zlib
from contextlib import contextmanager, suppress

import biom
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chartwise.errors import ChartwiseError, InvalidInput, LimitExceeded
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType
from chartwise_service.codecs.files.biom import read_biom, read_qza
from chartwise_service.codecs.files.containers import container_format
from tests.shared import shared_file

VALUES = np.array([[0, 1.5, 0, 2, 0, 7], [0, 0, 0, 0, 0, 0], [3, 0, 4, 0, 5, 0]])
SAMPLES, FEATURES = ["s1", "sé", "007"], list("abcdef")
RANKS = [["k__A", "p__B"], ["k__A"], *[["k__C", "p__D"]] * 4]
LINEAGES = ["; ".join(ranks) for ranks in RANKS]
METADATA = [{"taxonomy": ranks} for ranks in RANKS]
TABLE = biom.Table(VALUES.T, FEATURES, SAMPLES, METADATA)
DATA, INDICES, INDPTR = (f"sample/matrix/{name}" for name in ("data", "indices", "indptr"))
TAXONOMY = "observation/metadata/taxonomy"
UUID = "0a413086-0000-4b53-b349-4f89f0b76939"


def as_json(**changes):
    return json.dumps(json.loads(TABLE.to_json("tests")) | changes, sort_keys=True).encode()


def as_hdf5(table=TABLE, **options):
    with h5py.File(file := io.BytesIO(), "w") as root:
        table.to_hdf5(root, "tests", **options)
    return file.getvalue()


@contextmanager
def without(path, file):
    file.write(as_hdf5())
    with h5py.File(file, "r+") as root:
        del root[path]
        yield root


def with_dataset(path, data=None, **options):
    with without(path, file := io.BytesIO()) as root:
        root.create_dataset(path, data=data, **options)
    return file.getvalue()


def as_qza(table, kind="FeatureTable[Frequency]"):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{UUID}/provenance/metadata.yaml", "type: Other\n")
        archive.writestr(f"{UUID}/metadata.yaml", f"uuid: {UUID}\ntype: {kind}\nformat: F\n")
        archive.writestr(f"{UUID}/data/feature-table.biom", table)
    return file.getvalue()


def read(data, limits=DEFAULT_LIMITS):
    return {"biom": read_biom, "qza": read_qza}[container_format(data)](data, limits)


def compact():
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_layout(h5py.h5d.COMPACT)
    return settings


STORED = VALUES[VALUES > 0]
FILES = {
    "sparse": as_json(),
    "dense": as_json(matrix_type="dense", data=VALUES.T.tolist()),
    "marked": b"\xef\xbb\xbf" + as_json(),
    "hdf5": as_hdf5(),
    "uncompressed": as_hdf5(compress=False),
    "2.0": with_dataset("observation/metadata", [json.dumps(METADATA)]),
    "flat taxonomy": with_dataset(TAXONOMY, [";".join(ranks) for ranks in RANKS]),
    "fixed strings": with_dataset("observation/ids", np.array(FEATURES, "S4"), chunks=(4,)),
    "shuffled strings": with_dataset("sample/ids", SAMPLES, shuffle=True, compression="gzip"),
    "compact strings": with_dataset("sample/ids", SAMPLES, dcpl=compact()),
    "compact numbers": with_dataset(DATA, STORED, dcpl=compact()),
    "filters": with_dataset(
        DATA, STORED.astype(">f4"), chunks=(4,), shuffle=True, compression="gzip", fletcher32=True
    ),
    "qza": as_qza(as_hdf5()),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_table(name):
    values, *labels = read(FILES[name])
    np.testing.assert_array_equal(values, VALUES, strict=True)
    assert values.flags.c_contiguous and values.flags.writeable
    assert labels == [SAMPLES, FEATURES, LINEAGES]


def test_a_table_of_many_chunks():
    values = np.random.default_rng(0).poisson(0.3, (50, 3000)).astype(float)
    ids = [f"id{at}" for at in range(3000)]
    table = read(as_hdf5(biom.Table(values.T, ids, ids[:50], [{"taxonomy": [i, i]} for i in ids])))
    np.testing.assert_array_equal(table.values, values)
    assert table.lineages == [f"{i}; {i}" for i in ids]


def test_zeros_without_taxonomy():
    table = biom.Table(np.zeros((2, 1)), ["a", "b"], ["s"])
    for data in (as_hdf5(table), table.to_json("tests").encode()):
        np.testing.assert_array_equal(read(data).values, np.zeros((1, 2)), strict=True)
        assert read(data).lineages is None


def test_repeated_entries_add_up_and_null_is_missing():
    values = read(as_json(data=[[0, 0, 1], [0.0, 0, 2], [1, 0, None]])).values
    np.testing.assert_array_equal(values[0, :3], [3, np.nan, 0])


def test_an_empty_table():
    for data in (as_hdf5(biom.Table([], [], [])), as_json(rows=[], shape=[0, 3], data=[])):
        with pytest.raises(InvalidInput, match="0 features"):
            read(data)


@pytest.mark.parametrize(
    "data",
    [
        *(as_json(data=[[*at, 1]]) for at in ((6, 0), (0, 3), (-1, 0), (0.5, 0), (0, 10**30))),
        as_json(shape=[10**9, 10**9]),
        as_json(matrix_type="dense", data=[[1]] * 6),
        as_json()[:-9],
        *(with_dataset(INDICES, at) for at in ([6] * 6, [-1] * 6, [0], [0.5] * 6)),
        *(
            with_dataset(INDPTR, at)
            for at in ([0, 6], [0, 4, 2, 6], [0, 3, 3, 2**40], [1, 3, 3, 6])
        ),
        with_dataset(DATA, STORED, compression="lzf"),
        with_dataset(TAXONOMY, ["a"]),
        as_hdf5()[:-999],
    ],
    ids=lambda _: "",
)
def test_malformed_tables(data):
    with pytest.raises(Undecodable, match="BIOM table cannot be read"):
        read(data)


def test_a_damaged_heap_is_refused():
    data = bytearray(as_hdf5())
    at = data.index(b"GCOL") + 16
    data[at : at + 16] = bytes(16)
    with pytest.raises(Undecodable, match="heap"):
        read(bytes(data))


@pytest.mark.parametrize("way", ["link", "group", "soft link", "storage", "virtual"])
def test_other_files_are_not_read(way, tmp_path):
    other, raw = tmp_path / "other.biom", tmp_path / "raw"
    other.write_bytes(as_hdf5())
    raw.write_bytes(STORED.tobytes())
    with without("sample" if way == "group" else DATA, file := io.BytesIO()) as root:
        if way == "link":
            root[DATA] = h5py.ExternalLink(other, DATA)
        elif way == "group":
            root["sample"] = h5py.ExternalLink(other, "sample")
        elif way == "soft link":
            root["other"] = h5py.ExternalLink(other, "/")
            root[DATA] = h5py.SoftLink(f"/other/{DATA}")
        elif way == "storage":
            root.create_dataset(DATA, (6,), float, external=[(raw, 0, 48)])
        else:
            layout = h5py.VirtualLayout((6,), float)
            layout[:] = h5py.VirtualSource(other, DATA, (6,))
            root.create_virtual_dataset(DATA, layout)
    with pytest.raises(Undecodable, match=r"is a link|other files"):
        read(file.getvalue())


@pytest.mark.parametrize("name", ["sparse", "dense", "hdf5", "qza"])
def test_limits_on_shape(name):
    assert read(FILES[name], Limits(rows=3, columns=2, cells=6))
    for limits in (Limits(rows=2), Limits(columns=1), Limits(cells=5)):
        with pytest.raises(LimitExceeded):
            read(FILES[name], limits)


def test_limits_on_unpacked_size():
    for data in (
        as_qza(bytes(2 * 10**6)),
        with_dataset(DATA, shape=(10**12,), dtype=float, chunks=(1000,)),
        with_dataset(DATA, STORED, maxshape=(None,), chunks=(10**6,), compression="gzip"),
        with_dataset("sample/ids", ["a" * 10**6] * 3),
    ):
        with pytest.raises(LimitExceeded, match="unpacks"):
            read(data, Limits(artifact_bytes=10**6))


def test_a_chunk_is_held_to_its_stated_size():
    with without(DATA, file := io.BytesIO()) as root:
        dataset = root.create_dataset(DATA, (6,), float, compression="gzip")
        dataset.id.write_direct_chunk((0,), zlib.compress(bytes(10**6)))
    with pytest.raises(Undecodable, match="stated size"):
        read(file.getvalue())


@pytest.mark.parametrize("kind", ["FeatureData[Taxonomy]", "Visualization"])
def test_other_semantic_types_are_named(kind):
    with pytest.raises(UnsupportedMediaType) as caught:
        read(as_qza(b"", kind))
    assert kind in str(caught.value)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(FILES)), st.randoms(use_true_random=True))
def test_damaged_files(name, random):
    data = bytearray(FILES[name])
    # Most of a small HDF5 file is padding.
    for at in random.choices(np.flatnonzero(data), k=random.randint(1, 3)):
        data[at] = random.randrange(256)
    with suppress(ChartwiseError):
        table = (read_qza if name == "qza" else read_biom)(bytes(data), DEFAULT_LIMITS)
        assert table.values.shape == (len(table.sample_ids), len(table.feature_ids))


@pytest.mark.parametrize("name", ["rich_json.biom", "rich_hdf5.biom"])
def test_public_tables(name):
    table = read(shared_file(f"data/formats/{name}").read_bytes())
    assert table.values.sum(axis=1).tolist() == [7, 3, 4, 6, 3, 4]
    assert table.feature_ids == [f"GG_OTU_{at}" for at in range(1, 6)]
    assert table.lineages[0].startswith("k__Bacteria; p__Proteobacteria; ")


def test_public_artifact():
    path = shared_file("data/formats/chardonnay.qza")
    table = read(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".biom"))
        with h5py.File(io.BytesIO(archive.read(name))) as root:
            expected = biom.Table.from_hdf5(root)
    assert table.values.shape == (82, 281)
    assert table.sample_ids == list(expected.ids())
    np.testing.assert_array_equal(table.values.T, expected.matrix_data.toarray())
