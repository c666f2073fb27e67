"""Another model's probabilities: watched, recalibrated, and reported by class."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from tests.components import eventually
from tests.core.supervised.test_external import EXTERNAL, PETS, draw
from tests.service.monitoring.monitored import MonitoredModel, new_ids, outcomes
from tests.service.running import expect, expect_problem, run


def test_it_is_watched_recalibrated_and_compared_like_any_classifier(server, name):
    P, y = draw(2)
    model = MonitoredModel(server, name, EXTERNAL, X=P[:, 1:].tolist(), y=y.tolist())
    p, ids = draw(2, 2000, seed=1)[0][:, 1], new_ids(2000)
    X, y = p[:, None].tolist(), outcomes(p, shift=1)
    assert np.array_equal(model.predict(ids[:1000], X[:1000]), p[:1000])
    model.label(ids[:1000], y[:1000])
    report = model.get()
    assert report["alarm"]["direction"] == "too_low" and report["by_class"] is None
    assert not model.get("drift")["drifting"]

    version = expect(201, model.send("POST", "recalibrate", {}))
    assert version["summary"]["recalibrated"]["intercept"] == pytest.approx(1, abs=0.25)
    expect(200, server.promote(name, 2, "shadow"))
    model.predict(ids[1000:], X[1000:])
    model.label(ids[1000:], y[1000:])
    eventually(lambda: model.get(version=2)["n"] == 1000)
    assert model.get("comparison", version=2, against=1)["upper"] < 0


@pytest.mark.parametrize("labels", [PETS, np.array([10, 20, 30])], ids=["text", "numbers"])
def test_many_classes_are_reported_by_class(server, name, labels):
    P, y = draw(3)
    model = MonitoredModel(server, name, EXTERNAL, X=P.tolist(), y=labels[y].tolist())
    assert [each["recall"] for each in model.get()["by_class"]] == [None] * 3
    (P, y), ids = draw(3, 1000, seed=1), new_ids(1000)
    model.predict(ids, P.tolist())
    P, y, top = P[:900], y[:900], P[:900].argmax(axis=1)
    y[(top == 2) & (np.arange(900) % 2 == 0)] = 0
    model.label(ids[:900], labels[y])

    report = model.get()
    precision, recall, _, support = precision_recall_fscore_support(y, top)
    assert report["confusion"] == confusion_matrix(y, top).tolist()
    for at, each in enumerate(report["by_class"]):
        assert each == {
            "label": labels[at],
            "n": support[at],
            "n_predicted": np.sum(top == at),
            "recall": pytest.approx(recall[at]),
            "precision": pytest.approx(precision[at]),
            "mean_probability": pytest.approx(P[top == at, at].mean()),
        }
    (note,) = (note for note in report["notes"] if "was predicted" in note)
    assert str(labels[2]) in note


@pytest.mark.setups("folder")
def test_a_promotion_cannot_silently_swap_the_columns(server, name):
    P, y = draw(2)
    for classes in (None, [0, 1], [1, 0]):
        server.fit(name, EXTERNAL | {"classes": classes}, X=P.tolist(), y=y.tolist())
    expect(200, server.promote(name, 2))
    expect_problem(409, "incompatible_version", server.promote(name, 3))


@pytest.mark.setups("folder")
def test_it_works_with_files_commands_and_tensors(server, name, tmp_path):
    def command(verb, file, *options):
        return run(verb, name, tmp_path / file, *options, "--url", server.url)

    P, y = draw(3)
    frame = pd.DataFrame(P, columns=[f"p_{pet}" for pet in PETS]).iloc[:, ::-1]
    frame = frame.assign(id=new_ids(len(y)), y=PETS[y])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame[["id", "y"]].to_csv(tmp_path / "outcomes.csv", index=False)
    frame.assign(p_cat=100 * P[:, 0]).to_csv(tmp_path / "percent.csv", index=False)
    options = ("--kind", "external", "--target", "y", "--id", "id")
    assert "no probability" in command("fit", "percent.csv", *options).stderr
    command("fit", "rows.csv", *options).check_returncode()
    scored = pd.read_csv(io.StringIO(command("predict", "rows.csv", "--id", "id").stdout))
    assert scored["predicted"].tolist() == PETS[P.argmax(axis=1)].tolist()
    command("outcomes", "outcomes.csv").check_returncode()
    assert "MEAN_PROBABILITY" in run("calibration", name, "--url", server.url).stdout

    metadata = expect(200, server.http.get(f"/v2/models/{name}"))
    tensor = {"name": "X", "datatype": "FP32", "shape": [1, 3], "data": [0.5, 0.25, 0.25]}
    reply = expect(200, server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))
    outputs = {each["name"]: each["data"] for each in reply["outputs"]}
    assert list(outputs) == [each["name"] for each in metadata["outputs"]]
    assert outputs["probabilities"] == [0.25, 0.25, 0.5]
    refused = server.http.post(f"/v1/models/{name}/predict", json={"X": [[0.5, 0.5, 0.5]]})
    expect_problem(422, "invalid_probability", refused)
