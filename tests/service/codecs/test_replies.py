import csv
import io
import json
import subprocess
import sys

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from chartwise_service.codecs import NotAcceptable, choose_format, encode, encode_json, flatten
from chartwise_service.codecs.media import ARROW, CSV, JSON, NPY
from tests.service.codecs.sending import send

PREDICTION = {
    "model": "m",
    "version": 3,
    "classes": ("no", "=yes"),
    "probabilities": np.array([[0.25, 0.75], [np.nan, np.nan]]),
    "predicted": np.array(["=yes", None], dtype=object),
    "diagnostics": {"fallback": np.array([False, True]), "dimension": np.array([2, 0])},
    "ids": ["007", '@a,"b"'],
    "recorded": True,
}
COLUMNS = ["id", "probability_no", "probability_=yes", "predicted", "fallback", "dimension"]


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("", JSON),
        ("*/*", JSON),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", JSON),
        ("TEXT/CSV; charset=utf-8", CSV),
        ("*/*, text/csv", CSV),
        ("text/csv, application/json", CSV),
        (f"application/json;q=0.5, {NPY}", NPY),
        ("application/json;q=0, application/*", ARROW),
    ],
)
def test_choose_format(accept, chosen):
    assert choose_format(accept) == chosen


@pytest.mark.parametrize("accept", ["image/png", "*/*;q=0", "text/csv;q=x", ";;,"])
def test_no_acceptable_format(accept):
    with pytest.raises(NotAcceptable, match="text/csv"):
        choose_format(accept)


def test_json_takes_any_value():
    class Spec(msgspec.Struct, tag="pca", tag_field="kind"):
        mean: object

    value = {
        "strided": np.array([[1, np.inf], [3, np.nan]]).T,
        "scalars": [np.float64("nan"), np.int32(1), np.bool_(True), np.array(2.0), -float("inf")],
        "objects": np.array([["a", np.nan, np.int64(1)]], dtype=object),
        "text": np.array(["a"]),
        "spec": Spec(np.ones(1)),
    }
    expected = {
        "strided": [[1, 3], [None, None]],
        "scalars": [None, 1, True, 2, None],
        "objects": [["a", None, 1]],
        "text": ["a"],
        "spec": {"kind": "pca", "mean": [1]},
    }
    assert json.loads(encode_json(value)) == expected
    assert json.loads(encode_json(value | {"seed": 2**70})) == expected | {"seed": 2**70}


def test_a_long_json_reply_is_the_same_in_slices():
    X = np.random.default_rng(0).normal(size=(40_000, 2))
    ids = list(map(str, range(len(X))))
    reply = json.loads(encode_json({"v": 1, "X": X, "ids": ids, "d": {"q": X[:, 0]}, "e": {}}))
    assert reply == {"v": 1, "X": X.tolist(), "ids": ids, "d": {"q": X[:, 0].tolist()}, "e": {}}


def test_flatten():
    assert list(flatten(PREDICTION)) == ["ids", "probabilities", "predicted", *COLUMNS[-2:]]


def test_csv_keeps_text_from_running_as_a_formula():
    assert list(csv.reader(io.StringIO(encode(PREDICTION, CSV).decode()))) == [
        COLUMNS,
        ["007", "0.25", "0.75", "'=yes", "false", "2"],
        ['\'@a,"b"', "", "", "", "true", "0"],
    ]


def test_csv_spells_numbers_briefly_and_has_no_empty_line():
    cells = np.array([880.0, 10.05, np.inf, -0.0, 1e-7])
    assert encode({"prediction": cells}, CSV) == b'"prediction"\n880\n10.05\n""\n-0\n1e-7\n'


def test_a_long_csv_reply_is_the_same_in_slices():
    X = np.random.default_rng(0).normal(size=(20_000, 2)).round(1)
    ids = [f"],[{at}.0,null" for at in range(len(X))]
    decoded = send(encode({"X": X, "ids": ids}, CSV), id="id")
    assert (decoded.ids, decoded.table.values.tolist()) == (ids, X.tolist())


def test_arrow():
    table = pa.ipc.open_stream(encode(PREDICTION, ARROW)).read_all()
    assert table.column_names == COLUMNS
    assert list(table.to_pylist()[1].values()) == ['@a,"b"', None, None, None, True, 0]
    assert json.loads(table.schema.metadata[b"classes"]) == ["no", "=yes"]


@pytest.mark.parametrize("labels", [[1, None], [0.5, 2], [None, True], [None, None]])
def test_labels_keep_their_type(labels):
    body = encode({"predicted": np.array(labels, dtype=object)}, ARROW)
    assert pa.ipc.open_stream(body).read_all()["predicted"].to_pylist() == labels


def test_npy_holds_the_main_array():
    array = np.load(io.BytesIO(encode(PREDICTION, NPY)))
    np.testing.assert_array_equal(array, PREDICTION["probabilities"])


@pytest.mark.parametrize("media_type", [CSV, ARROW, NPY])
def test_a_table_comes_back_as_it_left(media_type):
    X = np.random.default_rng(0).normal(size=(50, 3)) * [1e-20, 1, 1e20]
    X[3, 1] = np.nan
    features = ("-log p", 'a, "b"', "é")
    table = send(encode({"features": features, "X": X}, media_type), content_type=media_type).table
    np.testing.assert_array_equal(table.values, X)
    assert table.columns == (None if media_type == NPY else features)
    with pytest.raises(NotAcceptable):
        encode({"accepted": 1}, media_type)


def test_pyarrow_is_not_imported_at_start():
    code = "import sys, chartwise_service.codecs; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
