"""Charts of many classes and of numbers, through every route and command."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

import chartwise
from chartwise_service.cli import main
from chartwise_service.codecs.media import ARROW
from tests.components import eventually
from tests.core.samples import CHART
from tests.service.running import expect, expect_problem

pytestmark = pytest.mark.setups("folder")
BLENDED = CHART | {"global_models": ["linear"]}
PIPELINE = {"kind": "pipeline", "steps": [{"kind": "pca"}, CHART]}
_RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(_RANDOM.uniform(0, 1, (150, 3)), columns=[*"abc"])
ROWS = FRAME.to_dict("records")
AMOUNTS = (500 + 2000 * FRAME["a"] + _RANDOM.normal(0, 300, 150)).round(2)
CODES = AMOUNTS.rank().astype(int) // 51 + 1
OUTCOMES = {"classes": CODES.map({1: "low", 2: "mid", 3: "top"}), "number": AMOUNTS}
EXTRAS = ["details", "interval", "explanation"]


def upload(server, name, body, spec=CHART, headers=None, **query):
    query |= {"spec": json.dumps(spec), "target": "y"}
    url = f"/v1/models/{name}/versions"
    return server.http.post(url, content=body, params=query, headers=headers)


def as_csv(y, **how):
    return FRAME.assign(y=y).to_csv(index=False, **how).encode()


def run(server, *arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), env={"CHARTWISE_URL": server.url})
    assert result.exit_code == exit_code, result.output or result.exception
    return result.output


@pytest.mark.parametrize("spec", [BLENDED, PIPELINE], ids=["chart", "pipeline"])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_every_reply_has_the_answers_that_python_gives(server, name, outcome, spec):
    y, main_array = OUTCOMES[outcome], "prediction" if outcome == "number" else "probabilities"
    expected = chartwise.fit(spec, FRAME, y).predict(FRAME[:5], include=EXTRAS)
    server.fit(name, spec, X=ROWS, y=y.tolist())
    expect(201, upload(server, name, as_csv(y), spec))
    artifact = server.http.get(f"/v1/models/{name}/versions/2/artifact").content
    expect(201, server.http.post(f"/v1/models/{name}/artifacts", content=artifact))

    def predict(accept):
        body, headers = {"X": ROWS[:5], "include": EXTRAS}, {"Accept": accept}
        reply = server.http.post(f"/v1/models/{name}/predict", json=body, headers=headers)
        return io.BytesIO(reply.raise_for_status().content)

    for version in (1, 2, 3):
        reply = server.use(name, "predict", {"version": version}, X=ROWS[:5], include=EXTRAS)
        np.testing.assert_allclose(reply[main_array], expected[main_array], atol=1e-9)
    np.testing.assert_allclose(np.load(predict("application/x-npy")), expected[main_array])
    for table in pd.read_csv(predict("text/csv")), pa.ipc.open_stream(predict(ARROW)).read_pandas():
        answers = table.filter(regex="^(prediction|probability_)").to_numpy()
        np.testing.assert_allclose(answers.ravel(), expected[main_array].ravel())
        np.testing.assert_allclose(table["upper"], expected["upper"])

    X = {"name": "X", "shape": [5, 3], "datatype": "FP64", "data": FRAME[:5].to_numpy().tolist()}
    body = {"inputs": [X], "parameters": {"include": EXTRAS}}
    outputs = expect(200, server.http.post(f"/v2/models/{name}/infer", json=body))["outputs"]
    tensors = {each["name"]: each for each in outputs}
    np.testing.assert_allclose(tensors[main_array]["data"], expected[main_array].ravel())
    described = expect(200, server.http.get(f"/v2/models/{name}"))["outputs"]
    assert main_array in [each["name"] for each in described]
    for each in described:
        tensor = tensors[each["name"]]
        assert (each["datatype"], each["shape"][1:]) == (tensor["datatype"], tensor["shape"][1:])

    report = server.use(name, "evaluate", X=ROWS, y=y.tolist())
    assert report["interval_coverage"] > 0.9 if outcome == "number" else report["macro_auc"] > 0.8
    for plot in expect(200, server.http.get(f"/v1/models/{name}/versions/1/plots"))["items"]:
        if plot["name"] in ("slice", "tuning", "statuses"):
            server.http.get(f"/v1/models/{name}/versions/1/plots/{plot['name']}").raise_for_status()


def test_many_classes_are_recorded_shadowed_and_recalibrated(server, name):
    y, ids, url = OUTCOMES["classes"].tolist(), list(map(str, range(150))), f"/v1/models/{name}"
    server.fit(name, BLENDED, X=ROWS, y=y)
    server.fit(name, CHART, X=ROWS, y=y)
    expect(200, server.promote(name, 2, "shadow"))

    assert server.use(name, "predict", X=ROWS, ids=ids)["recorded"]
    assert server.use(name, "outcomes", ids=ids, y=y)["accepted"] == 150
    query = {"version": 2, "against": 1}
    eventually(lambda: expect(200, server.http.get(f"{url}/comparison", params=query))["n"] == 150)
    version = expect(201, server.http.post(f"{url}/recalibrate", json={}))

    reply = server.use(name, "predict", {"version": 3}, X=ROWS, include=EXTRAS)
    top = np.max(reply["probabilities"], axis=1)
    assert version["summary"]["recalibrated"]["n"] == 150
    assert (reply["lower"] <= top + 1e-9).all() and (top - 1e-9 <= reply["upper"]).all()
    for path in (f"{url}/versions/3/plots/tuning", f"/ui/models/{name}/versions/3"):
        server.http.get(path).raise_for_status()


def test_a_number_is_recorded_and_shadowed_but_not_recalibrated(server, name):
    ids, url = list(map(str, range(150))), f"/v1/models/{name}"
    for spec in (BLENDED, CHART):
        server.fit(name, spec, X=ROWS, y=AMOUNTS.tolist())
    expect(200, server.promote(name, 2, "shadow"))

    assert server.use(name, "predict", X=ROWS, ids=ids)["recorded"]
    assert server.use(name, "outcomes", ids=ids, y=AMOUNTS.tolist())["accepted"] == 150
    for path in (f"{url}/drift", f"/ui/models/{name}", f"/ui/models/{name}/calibration"):
        server.http.get(path).raise_for_status()
    refusal = server.http.post(f"{url}/recalibrate", json={})
    assert "probabilities" in expect_problem(422, "unsupported_operation", refusal)


def test_classes_and_a_number_do_not_replace_each_other(server, name):
    for outcome in OUTCOMES:
        server.fit(name, X=ROWS, y=CODES.tolist(), outcome=outcome)

    forwards = expect_problem(409, "incompatible_version", server.promote(name, 2))
    expect(200, server.promote(name, 2, force=True))
    backwards = expect_problem(409, "incompatible_version", server.promote(name, 1))

    assert "a number, not classes" in forwards and "classes, not a number" in backwards


@pytest.mark.parametrize("spec", [CHART, PIPELINE], ids=["chart", "pipeline"])
def test_a_few_whole_numbers_are_asked_about_at_once(server, name, spec):
    body = {"spec": spec, "X": ROWS, "y": CODES.tolist()}
    for reply in (
        upload(server, name, as_csv(CODES), spec),
        upload(server, name, as_csv(CODES), spec, {"Prefer": "respond-async"}),
        server.http.post("/v1/tables/inspect", json=body),
    ):
        assert "outcome=number" in expect_problem(422, "ambiguous_outcome", reply)
        assert reply.json()["option"] == "outcome"

    for outcome, classes in (("classes", [1, 2, 3]), ("number", None)):
        version = expect(201, upload(server, name, as_csv(CODES), spec, outcome=outcome))
        found = server.http.post("/v1/tables/inspect", json=body | {"outcome": outcome})
        assert (version["classes"], expect(200, found)["outcome"]) == (classes, outcome)


@pytest.mark.parametrize("spec", [{"kind": "logistic"}, CHART | {"outcome": "classes"}])
def test_the_requests_outcome_cannot_contradict_the_spec(server, name, spec):
    reply = upload(server, name, as_csv(CODES), spec, outcome="number")

    assert "predicts classes" in expect_problem(422, "invalid_spec", reply)


@pytest.mark.parametrize("spec", [CHART, PIPELINE], ids=["chart", "pipeline"])
def test_the_command_line_can_follow_the_remedy(server, name, spec, tmp_path):
    (file := tmp_path / "train.csv").write_bytes(as_csv(CODES))
    options = file, "--target", "y", "--spec", json.dumps(spec)

    for command in (["fit", name], ["inspect"]):
        refusal = run(server, *command, *options, exit_code=1)
        assert "say --outcome classes or --outcome number" in refusal
    assert "Outcome: number" in run(server, "inspect", *options, "--outcome", "number")
    for outcome, words, column, figure in (
        ("classes", "for 3 classes", "probability_3", "MACRO_AUC"),
        ("number", "for a number", "prediction", "INTERVAL_COVERAGE"),
    ):
        assert words in run(server, "fit", name, *options, "--outcome", outcome)
        use = name, file, "--version", "latest"
        assert column in run(server, "predict", *use, "--include", "interval")
        assert figure in run(server, "evaluate", *use, "--target", "y")


@pytest.mark.parametrize("levels", [[1, 2, 3], ["1", "2", "3"], ["1", "2", "3+"]], ids=repr)
@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_a_categorical_target_means_classes(server, name, levels, write):
    y, file = pd.Categorical.from_codes(CODES - 1, levels), io.BytesIO()
    getattr(FRAME.assign(y=y), write)(file)

    version = expect(201, upload(server, name, file.getvalue()))

    assert list(map(str, version["classes"])) == list(map(str, levels))
    assert chartwise.fit(CHART, FRAME, pd.Series(y)).summary()["classes"] == tuple(levels)


@pytest.mark.parametrize(
    ("spell", "how"),
    [
        (float, {"sep": ";", "decimal": ","}),
        ("{:,.2f}".format, {}),
        (lambda value: f"{value:,.2f}".replace(",", " "), {}),
        (
            lambda value: f"{value:_.2f}".replace(".", ",").replace("_", "."),
            {"sep": ";", "decimal": ","},
        ),
    ],
)
def test_a_numeric_target_is_read_as_people_write_it(server, name, spell, how):
    assert expect(201, upload(server, name, as_csv(AMOUNTS.map(spell), **how)))["classes"] is None

    fitted = expect(200, server.http.get(f"/v1/models/{name}/versions/1/fitted"))
    assert fitted["y"] == AMOUNTS.tolist()


@pytest.mark.parametrize("outcome", [{}, {"outcome": "number"}], ids=repr)
@pytest.mark.parametrize(
    ("spell", "odd"),
    [
        ("{:.0f}", "n.d."),
        ("{:.0f}", "<5"),
        ("{:.0f}", "05"),
        ("${:,.0f}", None),
        ("{:.0f} kg", None),
    ],
)
def test_numbers_with_text_never_become_classes(server, name, spell, odd, outcome):
    # Few enough values to pass for classes.
    y = AMOUNTS.round(-2).map(spell.format)
    y[7] = odd or y[7]
    body = {"spec": CHART, "X": ROWS, "y": y.tolist(), **outcome}

    for reply in (
        upload(server, name, as_csv(y), **outcome),
        server.http.post(f"/v1/models/{name}/versions", json=body),
    ):
        problem = expect(422, reply)
        assert problem["row"] == (7 if odd else 0)
        assert repr(y[problem["row"]]) in problem["detail"]
