import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise.kinds.registry import KINDS
from tests.service.running import CHART, expect, labelled_rows, new_name

pytestmark = pytest.mark.setups("folder")
ROWS = np.array(labelled_rows(4, seed=1)["X"])
LENGTH = "Inference-Header-Content-Length"


def tensor(array, name="X", datatype="FP64", **changes):
    array = np.asarray(array)
    made = {"name": name, "datatype": datatype, "shape": list(array.shape)}
    return made | {"data": array.ravel().tolist()} | changes


def binary(shape, size, name="X", datatype="FP64"):
    parameters = {"binary_data_size": size}
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": parameters}


def infer(server, model, *inputs, cells=None, **members):
    body = json.dumps({"inputs": inputs, **members}).encode()
    headers = {} if cells is None else {LENGTH: str(len(body))}
    url = f"/v2/models/{model}/infer"
    return server.http.post(url, content=body + (cells or b""), headers=headers)


def arrays(response):
    outputs = expect(200, response)["outputs"]
    return {o["name"]: np.array(o["data"], object).reshape(o["shape"]).tolist() for o in outputs}


@pytest.fixture(scope="module")
def chart(server):
    return server.fit(new_name(), features=["a", "b", "c"])["model"]


@pytest.mark.parametrize("n_rows", [1, 100, 40_000])
def test_every_form_of_input_gives_the_answers_of_v1(server, chart, n_rows):
    X = np.random.default_rng(2).uniform(0.1, 1, (n_rows, 3))
    expected = server.use(chart, "predict", X=X.tolist())
    expected |= expected.pop("diagnostics")

    for response in (
        infer(server, chart, tensor(X)),
        infer(server, chart, tensor(X, data=X.tolist())),
        infer(server, chart, binary([n_rows, 3], X.nbytes), cells=X.tobytes()),
    ):
        outputs = arrays(response)
        assert outputs.keys() == expected.keys() - {"model", "version", "positive"}
        assert outputs == {name: expected[name] for name in outputs}
        assert response.json()["parameters"] == {"positive": 1}
        assert response.headers["chartwise-version"] == response.json()["model_version"] == "1"


def test_outputs_come_in_the_order_and_the_form_asked_for(server, chart):
    wanted = [
        {"name": "status"},
        {"name": "classes", "parameters": {"binary_data": False}},
        {"name": "probability"},
    ]
    expected = server.use(chart, "predict", X=ROWS.tolist())

    response = infer(
        server, chart, tensor(ROWS), outputs=wanted, parameters={"binary_data_output": True}
    )

    length = int(response.headers[LENGTH])
    outputs = json.loads(response.content[:length])["outputs"]
    assert [output.get("data") for output in outputs] == [None, [0, 1], None]
    texts = (len(s).to_bytes(4, "little") + s.encode() for s in expected["diagnostics"]["status"])
    assert response.content[length:] == b"".join(texts) + bytes(np.array(expected["probability"]))


def test_parameters_reach_the_fields_of_v1(server, name):
    server.fit(name, CHART | {"geometry": "simplex"}, features=["a", "b", "c"])
    fields = {"absent": "zero", "unknown": "ignore", "features": ["new", "b", "a"]}
    expected = server.use(name, "predict", X=ROWS.tolist(), include=["details"], **fields)

    for features in (fields["features"], "new,b,a"):
        parameters = fields | {"features": features, "include": "details"}
        outputs = arrays(infer(server, name, tensor(ROWS), parameters=parameters))
        assert outputs["probability"] == expected["probability"]
        assert outputs["unknown_share"] == expected["diagnostics"]["unknown_share"]
        assert outputs["radius"] == expected["diagnostics"]["radius"]


@pytest.mark.parametrize("spec", [CHART, {"kind": "logistic"}, {"kind": "linear"}])
def test_an_explanation_names_columns_as_text(server, name, spec):
    server.fit(name, spec)
    expected = server.use(name, "predict", X=ROWS.tolist(), include=["explanation"])["explanation"]

    outputs = arrays(infer(server, name, tensor(ROWS), parameters={"include": ["explanation"]}))

    assert outputs["explanation_effects"] == expected["effects"]
    assert outputs["explanation_columns"] == [list(map(str, row)) for row in expected["columns"]]


def test_each_operation_of_a_projection_is_reached(server, name):
    server.fit(name, {"kind": "pca", "n_components": 2}, y=None)
    scores = server.use(name, "project", X=ROWS.tolist())["scores"]
    gappy = [[0.5, None, 0.2]] * 200

    assert arrays(infer(server, name, tensor(ROWS)))["scores"] == scores
    for operation, inputs, fields in [
        ("reconstruct", {"X": ROWS.tolist()}, {"n_components": 1}),
        ("reconstruct", {"scores": scores}, {}),
        ("impute", {"X": gappy}, {}),
        ("simulate", {}, {"n": 3, "seed": 4}),
    ]:
        tensors = [tensor(rows, input_name) for input_name, rows in inputs.items()]
        response = infer(server, name, *tensors, parameters={"operation": operation, **fields})
        assert arrays(response)["X"] == server.use(name, operation, **inputs, **fields)["X"]


@pytest.mark.parametrize(
    ("labels", "fallback", "datatype"),
    [
        ((0, 1), "constant", "INT64"),
        ((False, True), "constant", "BOOL"),
        ((0, 1), "abstain", "FP64"),
        (("no", "yes"), "abstain", "BYTES"),
    ],
)
def test_metadata_describes_the_reply_whatever_the_rows(server, name, labels, fallback, datatype):
    X = np.linspace(0, 1, 100)[:, None]
    y = [labels[int(x > 0.5)] for x in X[:, 0]]
    weights = (X[:, 0] > 0.3).astype(float).tolist()
    server.fit(name, CHART | {"fallback": fallback}, X=X.tolist(), y=y, weights=weights)

    described = expect(200, server.http.get(f"/v2/models/{name}/versions/latest"))["outputs"]
    response = infer(server, name, tensor([[0.0], [0.45], [0.55]]))

    for metadata, output in zip(described, response.json()["outputs"], strict=True):
        shape = [3 if size == -1 else size for size in metadata["shape"]]
        assert (metadata | {"shape": shape}).items() <= output.items()
    assert {"name": "predicted", "datatype": datatype, "shape": [-1]} in described
    weightless, *others = arrays(response)["predicted"]
    assert others == list(labels)
    assert (weightless in ("", None)) == (fallback == "abstain")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "external"])
def test_every_kind_gives_the_outputs_of_its_metadata(server, name, kind):
    steps = {"steps": [{"kind": "pca"}, {"kind": "logistic"}]} if kind == "pipeline" else {}
    server.fit(name, {"kind": kind, **steps})

    metadata = expect(200, server.http.get(f"/v2/models/{name}"))
    outputs = arrays(infer(server, name, tensor(ROWS)))

    expected = server.use(name, metadata["parameters"]["operation"], X=ROWS.tolist())
    expected |= expected["diagnostics"]
    assert outputs == {output["name"]: expected[output["name"]] for output in metadata["outputs"]}


def column(name, cells, **changes):
    datatype = "BYTES" if any(isinstance(cell, str) for cell in cells) else "FP64"
    return {"name": name, "datatype": datatype, "shape": [len(cells)], "data": cells} | changes


def test_a_typed_model_takes_and_describes_a_tensor_per_column(server, name):
    numbers = {f"x{at}": np.random.default_rng(at).normal(size=60).tolist() for at in range(9)}
    plans = ["secret", *["basic", "None"] * 29, "basic"]
    days = [f"2024-03-{1 + row % 28:02}" for row in range(60)]
    columns = numbers | {"plan": plans, "joined": days}
    X, y = list(zip(*columns.values(), strict=True)), [0, 0, 1] * 20
    server.fit(name, {"kind": "logistic"}, X=X, y=y, features=list(columns), na=["1"])
    new = {key: cells[:3] for key, cells in columns.items()}
    new |= {"x0": [None, 0.5, 2], "plan": [None, "None", "other"], "joined": [*days[:2], None]}
    rows = list(zip(*new.values(), strict=True))
    expected = server.use(name, "predict", X=rows, features=list(new))

    metadata = server.http.get(f"/v2/models/{name}")
    assert "secret" not in metadata.text
    assert expect(200, metadata)["inputs"] == [
        {"name": key, "datatype": "FP64" if key in numbers else "BYTES", "shape": [-1]}
        for key in columns
    ]
    as_json = {"parameters": {"content_type": "pd_json"}, "shape": [3, 1]}
    for changed in (
        column("x0", [np.nan, 0.5, 2], shape=[3, 1]),
        column("x0", ["None", "0.5", "2"]),
        column("plan", list(map(json.dumps, new["plan"])), **as_json),
        column("plan", ["nan", "None", "other"]),
        column("joined", [*days[:2], "NaT"], parameters={"content_type": "datetime"}),
    ):
        others = (column(key, cells) for key, cells in new.items() if key != changed["name"])
        outputs = arrays(infer(server, name, changed, *others))
        assert outputs["probability"] == expected["probability"]
        assert (outputs["filled"], outputs["unseen"]) == ([2, 0, 1], [0, 0, 1])


def test_a_column_keeps_a_name_that_the_protocol_uses(server, name):
    features = ["X", "groups", "features"]
    server.fit(name, features=features, keep=features)
    expected = server.use(name, "predict", X=ROWS.tolist())["probability"]
    columns = map(column, features, ROWS.T.tolist())

    by_column = arrays(infer(server, name, *columns, column("ids", list("abcd"))))
    whole = arrays(infer(server, name, tensor(ROWS), column("groups", list("aabb"))))

    assert by_column["probability"] == whole["probability"] == expected
    assert by_column["ids"] == list("abcd")


def test_a_single_column_may_have_any_name(server, name):
    server.fit(name, {"kind": "logistic"}, X=[["a"], ["b"]] * 30, y=[0, 1] * 30, features=["plan"])
    expected = server.use(name, "predict", X=[["a"], ["b"]])["probability"]

    for each in (column("plan", ["a", "b"]), column("X", ["a", "b"], shape=[2, 1])):
        assert arrays(infer(server, name, each))["probability"] == expected


def test_rows_with_ids_are_recorded(server, name):
    server.fit(name)
    ids = np.array([7, 8, 9, 10], np.int32)

    unrecorded = infer(server, name, tensor(ROWS), id="7")
    recorded = infer(server, name, tensor(ROWS), binary([4], 16, "ids", "INT32"), cells=bytes(ids))

    assert "recorded" not in unrecorded.json()["parameters"]
    assert recorded.json()["parameters"]["recorded"] is True
    outcomes = server.use(name, "outcomes", ids=["7", "10", "11"], y=[0, 1, 1])
    assert (outcomes["accepted"], outcomes["unknown"]) == (2, ["11"])


def test_a_long_list_may_be_a_parameter(server, chart):
    ids = [f"visit-{row}" for row in range(12_000)]
    parameters = {"ids": ids, "record": "off"}

    response = infer(server, chart, tensor(np.tile(ROWS, (3000, 1))), parameters=parameters)

    assert arrays(response)["ids"] == ids


def test_predictions_and_requests_are_counted(server, name):
    server.fit(name)

    infer(server, name, tensor(ROWS))

    assert sum(s.value for s in server.samples("chartwise_predictions_total", model=name)) == 4
    assert server.samples("chartwise_http_requests_total", route="/v2/models/{name}/infer")


@pytest.mark.parametrize(
    ("inputs", "members", "status", "cause"),
    [
        ([], {}, 422, "no table"),
        ([tensor(ROWS[0])], {}, 422, "A single row has the shape [1, n]"),
        ([tensor(ROWS, shape=[5, 3])], {}, 422, "has 12 cells"),
        ([tensor(ROWS, data=ROWS.T.tolist())], {}, 422, "has the shape [3, 4]"),
        ([tensor(ROWS, shape=[0, 3], data=[])], {}, 422, "no rows"),
        ([tensor(ROWS, shape=[10**9, 3])], {}, 413, "the limit"),
        ([tensor([[1, None, 1]])], {"parameters": {"missing": "error"}}, 422, "'b' is missing"),
        ([tensor([["1", "2", "3"]], datatype="BYTES")], {}, 422, "one tensor per column"),
        ([tensor([[1, 2, 3]], data=[[1, "x", 3]])], {}, 422, "list of numbers"),
        ([tensor([1], "a"), tensor([1, 2], "b")], {}, 422, "'b' has 2 rows, but 'a' has 1"),
        ([tensor([1], "a"), tensor([1], "a")], {}, 422, "repeated"),
        ([tensor([1], "a"), tensor([1], "b")], {}, 422, "lacks the columns 'c'"),
        ([tensor([1], name, shape=[10**9]) for name in "abc"], {}, 413, "the limit"),
        ([tensor(ROWS[:1]), tensor([2.0**24], "ids", "FP32")], {}, 422, "cannot hold"),
        (
            [tensor(ROWS[:1]), binary([1], 4, "ids", "FP32")],
            {"cells": np.float32(2**24).tobytes()},
            422,
            "cannot hold",
        ),
        ([tensor([["1", "2", "3"]])], {}, 422, "data[0]"),
        ([tensor([["1", "2", "3"]] * 500)], {}, 422, "list of numbers"),
        ([tensor(ROWS, datatype="FLOAT")], {}, 422, "'FP64'"),
        ([tensor(ROWS, data=None)], {}, 422, "exactly one of data"),
        ([tensor(ROWS), tensor(ROWS, "Z")], {}, 422, "one tensor"),
        ([tensor(ROWS), tensor(["a"], "ids", "BYTES")], {}, 422, "ids has 1 entries"),
        ([tensor(ROWS)], {"parameters": {"inclde": "details"}}, 422, "'inclde' is unknown"),
        ([tensor(ROWS)], {"parameters": {"operation": "project"}}, 422, "cannot project"),
        ([tensor(ROWS)], {"parameters": {"operation": ["fit"]}}, 422, "'predict'"),
        ([tensor(ROWS)], {"outputs": [{"name": "odds"}]}, 422, "'probability'"),
        ([binary([4, 3], 96)], {"cells": bytes(95)}, 400, "95 bytes follow"),
        ([binary([4, 3], 48)], {"cells": bytes(48)}, 422, "48 bytes, not 96"),
        ([binary([1, 3], 24)], {"cells": np.full(3, np.inf).tobytes()}, 422, "is inf"),
        ([tensor(ROWS), binary([4], 5, "ids", "BYTES")], {"cells": b"\x09\0\0\0a"}, 422, "texts"),
    ],
)
def test_a_refusal_names_its_cause(server, chart, inputs, members, status, cause):
    assert cause in expect(status, infer(server, chart, *inputs, **members))["error"]


def test_a_long_list_is_read_as_strictly_as_a_short_one(server, chart):
    X = np.tile(ROWS, (200, 1))
    body = json.dumps({"inputs": [tensor(X)]})
    decoy = json.dumps({"other": {"data": [1] * 900}, "inputs": [tensor(X)]})

    def post(text):
        return server.http.post(f"/v2/models/{chart}/infer", content=text)

    assert arrays(post(decoy)) == arrays(post(body))
    for damaged in (body[:-9], body.replace("]}]}", ",]}]}"), body.replace("]}]}", " NaN]}]}")):
        assert expect(400, post(damaged))["code"] == "invalid_json"


def test_bodies_and_routes_are_refused_in_the_protocols_form(server, chart):
    def post(body, **headers):
        return server.http.post(f"/v2/models/{chart}/infer", content=body, headers=headers)

    cut_short = gzip.compress(json.dumps({"inputs": [tensor(ROWS)]}).encode())[:-4]

    assert expect(400, post(b"{"))["code"] == "invalid_json"
    assert LENGTH in expect(400, post(b"{}", **{LENGTH: "3"}))["error"]
    assert "whole" in expect(400, post(cut_short, **{"Content-Encoding": "gzip"}))["error"]
    assert "deflate" in expect(415, post(b"{}", **{"Content-Encoding": "br"}))["error"]
    assert "no route" in expect(404, server.http.get("/v2/repository/index"))["error"]


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 4) | st.sampled_from(["", "a", "BYTES", "ids"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("a"), inner),
    max_leaves=6,
)


@given(
    st.sampled_from(["X", "ids", "features"]),
    st.dictionaries(st.sampled_from(["shape", "datatype", "data"]), _JSON, max_size=2),
    st.dictionaries(st.sampled_from(["operation", "ids", "features", "X", "record"]), _JSON),
)
def test_no_request_is_a_fault_of_the_server(server, chart, input_name, changes, parameters):
    inputs = {"X": tensor(ROWS), "features": tensor(list("abc"), "features", "BYTES")}
    inputs[input_name] = inputs.get(input_name, tensor(range(4), "ids")) | changes

    assert infer(server, chart, *inputs.values(), parameters=parameters).status_code < 500
