import datetime
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chartwise.errors import ChartwiseError, InvalidInput, LimitExceeded
from chartwise.limits import Limits
from chartwise_service.codecs import FitForm, Payload, RowsForm, Undecodable, decode
from chartwise_service.codecs.costs import payload_cost
from chartwise_service.codecs.media import ARROW, NPY, PARQUET
from tests.core.samples import cells_of, npy
from tests.service.codecs.sending import arrow, inspect, parquet, send

WRITERS = {
    "Parquet": parquet,
    "Arrow stream": arrow,
    "compressed Arrow": lambda table: arrow(table, compression="zstd"),
    "Feather": lambda table: arrow(table, pa.ipc.new_file, compression="lz4"),
}
# A memory pool must outlive whatever was allocated from it.
POOLS = []
each_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@each_format
def test_column_types(write):
    table = pa.table(
        {
            "small": pa.array([0.5, None], pa.float32()),
            "count": pa.array([2**24 + 1, 0], pa.int32()),
            "flag": [True, None],
            "price": [decimal.Decimal("1.234"), decimal.Decimal("0.1")],
            "empty": [None, None],
            "day": [datetime.date(2024, 1, 1)] * 2,
            "list": [[1], [2]],
            "id": pa.array(["007", "8"], pa.string_view()),
            "subject": [2**60 + 1, 2],
            "y": pa.array(["no", "yes"]).dictionary_encode(),
        }
    )
    decoded = send(write(table), FitForm, id="id", group="subject", target="y")
    expected = [[0.5, 2**24 + 1, 1, 1.234, np.nan], [np.nan, 0, np.nan, 0.1, np.nan]]
    np.testing.assert_array_equal(decoded.table.values[:, :5], expected)
    assert decoded.table.declared == {5: "date"}
    assert decoded.table.values[:, 5].tolist() == [1_704_067_200] * 2
    with pytest.raises(InvalidInput, match="row 0, column 'list' is of type list"):
        inspect(write(table), id="id", group="subject", target="y")
    assert (decoded.ids, decoded.groups) == (["007", "8"], [str(2**60 + 1), "2"])
    assert decoded.y.tolist() == ["no", "yes"]
    with pytest.raises(InvalidInput, match="list"):
        send(write(table), FitForm, target="list")


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_encodings(encoding):
    table = pa.table({"a": [1, 2], "id": ["x1", "x2"]})
    body = parquet(table, use_dictionary=False, column_encoding={"id": encoding})
    assert send(body, id="id").ids == ["x1", "x2"]


@each_format
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index([5, 2, 9]),
        pd.Index([5, 2, 9], name="time"),
        pd.MultiIndex.from_arrays([[1, 1, 2], [5, 2, 9]]),
    ],
)
def test_the_index_of_a_frame_is_not_a_feature(write, index):
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0]}, index=index)
    assert send(write(pa.Table.from_pandas(frame)), FitForm).table.columns == ("a",)


@each_format
def test_a_transposed_frame(write):
    frame = pd.DataFrame({"s1": [1, 2], "s2": [3.5, 4]}, index=["a", "b"])
    decoded = send(write(pa.Table.from_pandas(frame)), transpose="true", id="row_names")
    assert (decoded.table.columns, decoded.ids) == (("a", "b"), ["s1", "s2"])
    assert decoded.table.values.tolist() == [[1, 2], [3.5, 4]]


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "f2", "i8", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_npy(dtype, order):
    X = np.arange(6).reshape(2, 3).astype(dtype, order=order)
    values = send(npy(X), content_type=NPY).table.values
    assert values.tolist() == X.tolist()
    assert values.flags.writeable and values.flags.c_contiguous and values.dtype == np.float64
    decoded = send(npy(X), FitForm, features="a,b,y", target="y")
    assert (decoded.table.columns, decoded.y.tolist()) == (("a", "b"), [2, 5])
    assert send(npy(X), transpose="true").table.values.tolist() == X.T.tolist()


@pytest.mark.parametrize(
    "array", [np.ones(3), np.ones((1, 1), object), np.ones((1, 1), complex), np.array([["1"]])]
)
def test_npy_holds_a_matrix_of_numbers(array):
    with pytest.raises(InvalidInput, match="numbers in two dimensions"):
        send(npy(array))


@pytest.mark.parametrize("content_type", [NPY, PARQUET, ARROW])
def test_a_body_is_what_its_type_says(content_type):
    with pytest.raises(Undecodable, match=content_type):
        send("a,b\n1,2\n", content_type=content_type)


@pytest.mark.parametrize("way", ["Parquet", "compressed Arrow", "Feather"])
@pytest.mark.parametrize(
    "column",
    [
        lambda: np.zeros(2_000_000),
        lambda: ["x" * 10_000_000],
        lambda: pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 10_000]),
    ],
)
def test_small_files_that_unpack_to_large_ones(way, column):
    assert peak_memory_of_refusal(WRITERS[way](pa.table({"a": column()}))) < 2 * 10**6


def peak_memory_of_refusal(body):
    pool = pa.proxy_memory_pool(usual := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    try:
        with pytest.raises(LimitExceeded):
            send(body, limits=Limits(rows=1000, artifact_bytes=10**6))
    finally:
        pa.set_memory_pool(usual)
    POOLS.append(pool)
    return pool.max_memory()


def varint(number, n_bytes):
    """Thrift's, padded so that it can take the place of another."""
    groups = [(2 * number >> 7 * at) & 127 for at in range(n_bytes)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_parquet_footer_that_understates_its_pages(version):
    options = {"compression": "zstd", "use_dictionary": False, "data_page_version": version}
    body = parquet(pa.table({"a": ["x" * 10_000_000]}), write_statistics=False, **options)
    size = pyarrow.parquet.read_metadata(io.BytesIO(body)).row_group(0).total_byte_size
    forged = body.replace(varint(size, 4), varint(100, 4))
    assert pyarrow.parquet.read_metadata(io.BytesIO(forged)).row_group(0).total_byte_size == 100

    assert peak_memory_of_refusal(forged) < 2 * 10**6


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli"])
def test_parquet_pages_of_every_kind(version, compression):
    table = pa.table({"a": np.arange(5000.0) - 9, "id": [f"{at:0200}" for at in range(5000)]})
    options = {"data_page_size": 999, "row_group_size": 2000, "write_page_checksum": True}
    body = parquet(table, data_page_version=version, compression=compression, **options)
    decoded = send(body, id="id")
    assert (decoded.table.values[:, 0].tolist(), decoded.ids) == (*table.to_pydict().values(),)


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32()])
@pytest.mark.parametrize("n_rows", [1, 3, 8])
@pytest.mark.parametrize("cell", [7.0, None])
def test_arrow_of_floats_alone(kind, n_rows, cell):
    columns = {"a": [*range(9)], "y": [1.0] * 9, "b": [0, cell, *range(7)]}
    table = pa.table({name: pa.array(cells, kind) for name, cells in columns.items()})
    part = table.slice(1, n_rows)
    decoded = send(arrow(part), FitForm, target="y")
    np.testing.assert_array_equal(decoded.table.values, part.to_pandas()[["a", "b"]])
    assert decoded.table.values.flags.writeable and decoded.table.values.flags.c_contiguous
    assert decoded.y.tolist() == [1] * n_rows


@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_what_polars_writes(writer, compression):
    cells = {"a": [1.5, None], "plan": ["1", None], "note": ["x", "a rather long text"]}
    frame = pl.DataFrame(cells).with_columns(pl.col("plan").cast(pl.Categorical))
    getattr(frame, writer)(file := io.BytesIO(), compression=compression)
    table = send(file.getvalue()).table
    assert (cells_of(table), table.declared) == (cells, {1: "category"})


def test_a_long_list_is_never_unpacked():
    table = pa.table({"a": [1], "l": pa.ListArray.from_arrays([0, 10**6], np.zeros(10**6))})
    limits = Limits(artifact_bytes=10**6)
    assert "of type list" in repr(send(parquet(table), limits=limits).table.levels[1])
    with pytest.raises(LimitExceeded):
        send(arrow(table, compression="zstd"), limits=limits)


def test_a_damaged_parquet_footer_does_not_end_the_process():
    body = parquet(pa.table({"a": [1.5], "id": ["p"]}), store_schema=False)
    footer = len(body) - 8 - int.from_bytes(body[-8:-4], "little")
    refused = 0
    for at in range(footer, len(body)):
        try:
            send(body[:at] + b"\0" + body[at + 1 :], id="id")
        except ChartwiseError:
            refused += 1
    assert refused > 10


def test_delta_encoded_text_that_unpacks_to_much():
    table = pa.table({"id": ["x" * 10_000] * 1000})
    body = parquet(table, use_dictionary=False, column_encoding={"id": "DELTA_BYTE_ARRAY"})
    with pytest.raises(LimitExceeded, match="unpacks"):
        send(body, limits=Limits(artifact_bytes=10**6))


TABLE = pa.table({"a": [1.5, None, 3], "id": ["p", "q", "r"], "y": [1, 0, 1]})
BODIES = [
    *(write(TABLE) for write in WRITERS.values()),
    arrow(pa.table({"a": [1.5, 2], "id": [1.0, 2], "y": [1.0, 0]})),
    npy(np.ones((3, 3))),
    b'# note\n,a,id,y\n1,"1,5",p,1\n\n2,NA,q,0\n',
    b"#OTU ID\ts\tt\ttaxonomy\nid\tp\tq\tk\ny\t1\t0\tk\na\t1\t2\tk\n",
    b'{"X": [[1, null], [2, 3]], "features": ["a", "b"]}',
]


@settings(max_examples=300)
@given(
    st.sampled_from(BODIES),
    st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=3),
    st.none() | st.floats(0, 1),
    st.sampled_from([{}, {"id": "id", "target": "y"}, {"transpose": "true"}, {"header": "false"}]),
)
def test_damaged_bytes_give_a_table_or_a_refusal(body, damage, kept, query):
    damaged = bytearray(body)
    for where, byte in damage:
        damaged[int(where * len(body))] = byte
    end = None if kept is None else int(kept * len(body))
    try:
        found = inspect(bytes(damaged[:end]), **query)
    except ChartwiseError as error:
        assert 0 < len(str(error)) < 2000
    else:
        assert found.n_rows and found.schema


def test_only_arrow_that_is_sure_to_be_brief_has_a_low_cost():
    def cost(body, **query):
        return payload_cost(Payload(ARROW, body, query))

    numbers = arrow(pa.table({"a": np.ones(1000), "b": np.arange(1000)}))
    decode(Payload(ARROW, numbers, {}), RowsForm, Limits())
    assert cost(numbers) < 100
    assert cost(numbers, transpose="true") > 2000
    for body in (
        arrow(pa.table({"a": np.zeros(2_000_000)}), compression="zstd"),
        arrow(pa.table({"a": pa.nulls(2_000_000)})),
        arrow(pa.table({"a": ["1.5"] * 10})),
        arrow(pa.concat_tables([pa.table({"a": [1.0]})] * 5000)),
        numbers[:-100],
        numbers[:4],
    ):
        assert cost(body) > 2000
