import json
import pickle

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise.data.conversion import as_table
from chartwise.data.schema import complete_numbers
from chartwise.errors import InvalidInput, LimitExceeded
from chartwise.limits import Limits
from chartwise_service import codecs
from chartwise_service.codecs import JSON, Undecodable, UnsupportedMediaType
from chartwise_service.codecs import json as json_codec
from tests.core.samples import cells_of
from tests.service.codecs.sending import send, send_form, send_json

# Short, middling and long bodies each have a reader of their own.
LENGTHS = [2, 500, 60_000]


@pytest.mark.parametrize("n_rows", LENGTHS)
def test_numbers_arrive_exactly(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    table = send_json({"X": X.tolist(), "features": ["a", "b"]}).table
    np.testing.assert_array_equal(table.values, X)
    assert table.columns == ("a", "b")
    assert table.values.flags.writeable and table.values.flags.c_contiguous


@pytest.mark.parametrize("n_rows", LENGTHS)
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('[1, "nan"]', "row {n}, column 1 is 'nan'"),
        ("[1, 1e999]", r"X\[{n}\]\[1\]: Number out of range"),
        ("[1, 1e308]", "row {n}, column 1 is 1e[+]308"),
        ("[1]", "row {n} has 1 cells"),
        ("[1, [2]]", "row {n}, column 1"),
        ("[1, 2, 3], [4]", "row {n} has 3 cells"),
        ("5", "row {n} is 5"),
        ('{"a": 1, "b": 2}', "row {n} is"),
    ],
)
def test_a_bad_row_is_named(n_rows, last, message):
    body = '{"X": [' + "[1.5, 2], " * n_rows + last + "]}"
    with pytest.raises(InvalidInput, match=message.format(n=n_rows)):
        complete_numbers(send(body, content_type=JSON).table, "")


@pytest.mark.parametrize("n_rows", LENGTHS)
def test_null_is_a_missing_value_and_bare_nan_is_refused(n_rows):
    start = '{"X": [' + "[1.5, 2], " * n_rows
    assert np.isnan(send(start + "[1, null]]}").table.values[-1, 1])
    with pytest.raises(Undecodable, match=r"\[1, NaN\].*Write a missing value as null"):
        send(start + "[1, NaN]]}")
    for end in ("]}", "[1, 2]", "[1, 2]]} x", "[1, 2]}]"):
        with pytest.raises(Undecodable):
            send(start + end)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"X": []}', "no rows"),
        ('{"X": null}', "no table"),
        ("{}", "no table"),
        ('{"X": [1, 2]}', r"single row as \[\["),
        ("[[1, 2]]", "must be a JSON object"),
        ('{"X": [[1]], "idz": []}', "'idz' is unknown.*'ids'"),
        ('{"X": [[1]], "id": "a"}', "only to a file; with JSON, send ids"),
        ('{"X": [[1]], "ids": ["a", "b"]}', "ids has 2 entries"),
        ('{"X": [[1]], "ids": [""]}', "ids row 0 is missing"),
        ('{"X": [[1]], "record": "yes"}', "record.*'best_effort'"),
        ('{"X": [[1]], "features": ["a", "b"]}', "features has 2 names"),
    ],
)
def test_invalid_requests(body, message):
    with pytest.raises(InvalidInput, match=message):
        send(body, content_type=JSON)


texts = st.text('ab,[]{}"\\ :é', min_size=1, max_size=5)
cells = st.none() | st.integers(-9, 9) | st.floats(-1e9, 1e9) | texts


@given(
    st.lists(st.dictionaries(texts, cells, max_size=3), min_size=1, max_size=8),
    st.data(),
    st.integers(1, 40),
    st.sampled_from([None, 1]),
)
def test_where_a_body_is_cut_makes_no_difference(rows, data, window, indent):
    ids = data.draw(st.lists(texts, min_size=len(rows), max_size=len(rows)))
    spec = {"steps": [ids, {"X": [1]}]}
    body = json.dumps({"ids": ids, "spec": spec, "X": rows, "description": ids[0]}, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_codec, "_MAX_UNSPLIT_BYTES", 0)
        patch.setattr(json_codec, "WINDOW_BYTES", window)
        assert isinstance(json_codec.members(body.encode())["X"], json_codec.LongArray)
        decoded = send(body, codecs.FitForm, JSON)
    whole = as_table(rows)
    assert (decoded.ids, decoded.fields.spec) == (ids, spec)
    assert (decoded.table.columns, cells_of(decoded.table)) == (whole.columns, cells_of(whole))
    absent = [False if t.absent is None else t.absent for t in (decoded.table, whole)]
    assert np.all(absent[0] == absent[1])


@pytest.mark.parametrize("window", range(1, 60, 3))
@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (" ,\n", ":")])
def test_where_rows_of_numbers_are_cut_makes_no_difference(window, separators, monkeypatch):
    monkeypatch.setattr(json_codec, "_MAX_UNSPLIT_BYTES", 0)
    monkeypatch.setattr(json_codec, "WINDOW_BYTES", window)
    X, ids = [[at, 1e-9 * at] for at in range(40)], ["],[", "], ["] * 20
    for body in ({"X": X, "ids": ids}, {"ids": ids, "X": X}):
        decoded = send(json.dumps(body, separators=separators))
        assert (decoded.table.values.tolist(), decoded.ids) == (X, ids)


def test_a_long_array_of_three_dimensions():
    with pytest.raises(InvalidInput, match="row 0, column 0"):
        complete_numbers(send_json({"X": np.ones((20_000, 3, 2)).tolist()}).table, "")


@pytest.mark.parametrize(
    "body",
    [
        {"X": [[0]] * 200_000},
        {"X": [[0] * 1_000_000]},
        {"X": [{f"c{at}": 0} for at in range(900)]},
        {"X": [[0]], "ids": [0] * 200_000},
    ],
)
def test_limits(body):
    with pytest.raises(LimitExceeded):
        send_json(body, limits=Limits(rows=1000, columns=1000, cells=5000))


@pytest.mark.parametrize("content_type", ["", "application/x-www-form-urlencoded", "text/plain"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_recognised_without_its_type(content_type, encoding):
    body = ' {"X": [{"é": 1}]}'.encode(encoding)
    assert send(body, content_type=content_type).table.columns == ("é",)


@pytest.mark.parametrize("content_type", ["application/xml", "application/x-www-form-urlencoded"])
def test_other_types_are_told_what_to_send(content_type):
    with pytest.raises(UnsupportedMediaType, match="application/json"):
        send("a,b1,2", content_type=content_type)


def test_fields_come_from_the_query():
    decoded = send_json(
        {"X": [[1], [2]]}, include="details, interval", ids="007,8", groups='["a,b", 7.0]'
    )
    assert decoded.fields.include == ("details", "interval")
    assert (decoded.ids, decoded.groups) == (["007", "8"], ["a,b", "7"])
    assert send("", codecs.SimulateForm, n="3").fields.n == 3
    assert send("", codecs.OutcomesForm, ids="a,b", y="0,1").y == [0, 1]
    assert send("", codecs.OutcomesForm, ids="a,b", y="no,yes").y == ["no", "yes"]


def test_fields_come_from_parts():
    X = [[at, 0.5] for at in range(30_000)]
    fields = {"X": json.dumps(X), "y": json.dumps([0, 1] * 15_000), "description": "é"}
    decoded = send_form({"features": "a,b"}, fields)
    assert decoded.table.values.tolist() == X
    assert (decoded.y[-2:], decoded.fields.description) == ([0, 1], "é")


def test_a_field_is_given_once():
    with pytest.raises(InvalidInput, match="'record' is given twice"):
        send_json({"X": [[1]], "record": "off"}, record="off")
    with pytest.raises(InvalidInput, match="'target' is given twice"):
        send_form({"file": "a,y\n1,2\n"}, {"target": "y"}, target="y")
    with pytest.raises(InvalidInput, match="Both target and y"):
        send_form({"file": "a,y\n1,2\n"}, {"target": "y", "y": "[1]"})


@pytest.mark.parametrize("n_rows", LENGTHS)
@pytest.mark.parametrize(
    ("end", "key"),
    [
        ('{"a:": 1, "b": 2, "a:": 3}]', "a:"),
        ('{"a:": 1, "b": "x", "\\u0062" : 3}]', "b"),
        ('{"b": 1}], "X": [[1]]', "X"),
        ('{"b": 1}], "description": "a:b:c:d:e", "y": null, "y": null', "y"),
        ('{"b": 1}], "spec": {"steps": [{"ridge": 1, "ridge": 2}]}', "ridge"),
    ],
)
def test_a_repeated_key_is_refused(n_rows, end, key):
    start = '{"X": [' + '{"a:": 1, "b": 2}, ' * n_rows
    with pytest.raises(InvalidInput, match=f"the key '{key}' twice"):
        send(start + end + "}", codecs.FitForm if key in ("y", "ridge") else codecs.RowsForm, JSON)


@pytest.mark.parametrize(
    ("form", "body", "message"),
    [
        (codecs.FitForm, {"X": [[1]]}, "spec is required"),
        (codecs.EvaluateForm, {"X": [[1]]}, "Send y"),
        (codecs.OutcomesForm, {"y": [1]}, "Send ids"),
        (codecs.OutcomesForm, {"y": [1], "ids": ["a", "b"]}, "ids has 2"),
        (codecs.ReconstructForm, {"X": [[1]], "scores": [[1]]}, "exactly one"),
        (codecs.SimulateForm, {"n": 0}, "n: Expected `int` >= 1"),
    ],
)
def test_incomplete_forms(form, body, message):
    with pytest.raises(InvalidInput, match=message):
        send_json(body, form)


def test_plain_bodies_get_the_same_errors():
    assert codecs.decode_json(b'{"version": 2}', dict[str, int]) == {"version": 2}
    with pytest.raises(InvalidInput, match="n: Expected `int`"):
        codecs.decode_json(b'{"n": "2"}', codecs.SimulateForm)
    with pytest.raises(InvalidInput, match="'n' twice"):
        codecs.decode_json(b'{"n": 2, "n": 3}', codecs.SimulateForm)
    for body in (b"", b"{", b'"\xff"', b"[" * 100_000):
        with pytest.raises(Undecodable):
            codecs.decode_json(body, object)


def test_payloads_cross_processes_and_forms_have_schemas():
    payload = codecs.Payload(JSON, b"{}", {"a": "b"})
    assert pickle.loads(pickle.dumps(payload)) == payload
    forms = [getattr(codecs, name) for name in codecs.__all__ if name.endswith(("Form", "Options"))]
    _, components = msgspec.json.schema_components(forms)
    for schema in components.values():
        assert all("description" in field for field in schema["properties"].values())
