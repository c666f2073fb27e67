import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise import ChartwiseError, Limits
from chartwise.data.hints import Hints
from chartwise_service.codecs import FileOptions, RowsForm
from chartwise_service.codecs.bodies import unpacked
from chartwise_service.codecs.files.chunked_reader import read_in_parts
from chartwise_service.codecs.files.reader import read_file

N_ROWS = 400
HINTS = Hints(set_aside=("note",), text=frozenset({"site"}))
FRAME = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (N_ROWS, 3)).round(2), columns=[*"abç"])
FRAME.insert(0, "sample", [f"{row:04}" for row in range(N_ROWS)])
CSV = FRAME.to_csv(index=False)
TOTALS = "Total," + ",".join(map(str, FRAME.iloc[:, 1:].sum())) + "\n"
NOTES = ['two\nlines, "quoted"', "plain", "\n\n", ""] * (N_ROWS // 4)


def as_arrow(new_writer):
    table, sink = pa.table(FRAME.astype({"sample": "category"})), io.BytesIO()
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table, 70)
    return sink.getvalue()


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


FILES = {
    "plain": CSV.encode(),
    "no last line end": CSV.rstrip().encode(),
    "title and comments": ("Study 4\n\n" + CSV.replace("\n03", "\n# checked\n\n03")).encode(),
    "Excel": FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode(
        "cp1252"
    ),
    "UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "old Mac": CSV.replace("\n", "\r").encode(),
    "R": FRAME.set_axis(range(1, N_ROWS + 1)).to_csv(index_label=False).encode(),
    "line ends in cells": FRAME.assign(note=NOTES).to_csv(index=False).encode(),
    "stray quotes": CSV.replace("\n", ',5" disk\n').replace('5" disk', "note", 1).encode(),
    "totals": (CSV + TOTALS + "# exported today\n").encode(),
    "totals, then empty rows": (CSV + TOTALS + ",,,\n" * 3000).encode(),
    "gzip": gzip.compress(CSV.encode()),
    "Parquet": FRAME.to_parquet(row_group_size=150),
    "Parquet with an index": FRAME.set_index("sample").to_parquet(),
    "Arrow stream": as_arrow(pa.ipc.new_stream),
    "Arrow file": as_arrow(pa.ipc.new_file),
}


def read(data, block_bytes=500, metadata=None, **options):
    parts = read_in_parts(io.BytesIO(data), metadata, FileOptions(**options), HINTS, block_bytes)
    return list(parts)


def values(parts):
    return np.concatenate([part.table.values for part in parts])


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("block_bytes", [150, 999, 10**6])
def test_the_parts_are_what_one_request_reads(form, block_bytes):
    data = unpacked(FILES[form], Limits())
    whole = read_file(data, None, RowsForm(), FileOptions(id="sample"), Limits(), HINTS)

    parts = read(FILES[form], block_bytes, id="sample")

    assert (len(parts) > 1) == (block_bytes < 10**6)
    assert {part.table.columns for part in parts} == {whole["table"].columns} == {(*"abç",)}
    assert np.array_equal(values(parts), whole["table"].values)
    assert np.array_equal(values(parts), FRAME.iloc[:, 1:])
    assert [name for part in parts for name in part.ids] == list(FRAME["sample"])
    assert all(part.ids[0] == f"{part.first_row:04}" for part in parts)


@given(st.lists(st.integers(0, 60), min_size=2, max_size=8), st.integers(20, 300))
def test_rows_of_gaps_keep_their_places_wherever_the_file_is_cut(runs, block_bytes):
    text = "a,b\n1,1\n" + "".join("1,2\n" * 30 + ",\n" * run + "3,4\n" for run in runs)
    expected = pd.read_csv(io.StringIO(text))

    parts = read((text + ",\n" * runs[0]).encode(), block_bytes)

    np.testing.assert_array_equal(values(parts), expected)


@pytest.mark.parametrize(
    ("end", "n_rows"), [(TOTALS, N_ROWS), ("All,1,2,3\n", N_ROWS + 1)], ids=["totals", "level"]
)
def test_the_whole_file_tells_totals_from_a_level(end, n_rows):
    text = FRAME.assign(sample="north").rename(columns={"sample": "site"}).to_csv(index=False)

    assert len(values(read((text + end).encode()))) == n_rows


def test_a_dictionary_column_is_a_category_in_every_part():
    cells = pa.array(["1", "NA"] * 200).dictionary_encode()
    pa.ipc.new_stream(sink := io.BytesIO(), pa.schema({"code": cells.type})).write(
        pa.table({"code": cells})
    )

    parts = read(sink.getvalue())

    assert len(parts) > 1
    for part in parts:
        assert (part.table.declared, {*part.table.levels[0]}) == ({0: "category"}, {"1", "NA"})


def test_a_parquet_file_with_a_row_per_feature_is_turned_whole():
    table = pd.DataFrame({"#OTU ID": FRAME["sample"], "s1": FRAME["a"], "s2": FRAME["b"]})

    (part,) = read(table.to_parquet())

    assert part.table.file.row_names == ["s1", "s2"]


@pytest.mark.parametrize("order", "CF")
def test_npy_is_cut_in_either_order(order):
    array = np.asarray(FRAME.iloc[:, 1:], np.float32, order)

    assert len(parts := read(as_npy(array))) > 1
    assert np.array_equal(values(parts), array)
    assert np.array_equal(values(read(as_npy(array), transpose=True)), array.T)


def test_a_wide_table_is_cut_into_parts_longer_than_its_head():
    wide = np.random.default_rng(1).random((400, 1000))
    text = pd.DataFrame(wide).add_prefix("x").to_csv(index=False)

    parts = read(text.encode(), 1 << 16)

    assert np.array_equal(values(parts), wide) and len(parts) < 4


def test_a_qiime_export_is_turned_whole_and_joined_with_its_metadata():
    table = "# Constructed from biom file\n#OTU ID\ts1\ts2\n"
    table += "".join(f"otu{row}\t{row}\t1\n" for row in range(N_ROWS))

    (part,) = read(table.encode(), metadata=b"id\tperson\ns2\tq\ns1\tp\n", group="person")

    assert part.groups == ["p", "q"]
    assert np.array_equal(part.table.values, [range(N_ROWS), [1] * N_ROWS])


@given(st.integers(0, N_ROWS - 1), st.integers(100, 3000))
def test_an_error_names_the_row_of_the_file(row, block_bytes):
    lines = CSV.splitlines()
    lines[1 + row] = ",1,2,3"

    with pytest.raises(ChartwiseError, match=f"no value in row {row};"):
        read("\n".join(lines).encode(), block_bytes, id="sample")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (b'{"X": [[1]]}', "JSON"),
        ((CSV + "Total,1,2,3\n").encode(), "labelled 'Total'"),
        (FILES["gzip"][:-20], "cannot be read"),
        (FILES["Parquet"][:-20], "cannot be read"),
        (FILES["Arrow stream"][:-200], "cannot be read"),
        (as_npy(np.ones((N_ROWS, 3)))[:-20], "cannot be read"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_refused(data, cause):
    with pytest.raises(ChartwiseError, match=cause):
        read(data)
