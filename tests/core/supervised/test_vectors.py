import json

import numpy as np
import pandas as pd
import pytest

import chartwise
from tests.shared import shared_file

METHODS = ("mean_difference", "fisher", "lda", "qda", "class_mean_pca")


def answers(case):
    if "data" in case:
        table = pd.read_csv(shared_file(f"data/{case['data']}"))
        case |= {"y": table.pop("y").tolist(), "X": table.to_numpy()}
    spec = {"kind": "discriminant", "method": case["method"], **case["options"]}
    model = chartwise.fit(spec, case["X"], case["y"])
    got = model.fitted() | model.summary()
    if "X_new" not in case:
        return got
    new = case["X"] if case["X_new"] == "training" else case["X_new"]
    reply = model.predict(new)
    got |= {"predicted_new": reply["predicted"], "decision_new": reply.get("decision")}
    got["posterior_new"] = reply["probabilities"]
    if new is case["X"]:
        got["misclassified"] = np.flatnonzero(reply["predicted"] != np.array(case["y"], object))
    if case["method"] == "lda":
        got["scores_new"] = model.project(new)["scores"]
    return got


@pytest.mark.parametrize("file", ["discriminant", "real"])
@pytest.mark.parametrize("method", METHODS[:-1])
def test_reference_answers(file, method):
    check(file, method)


def test_reference_class_mean_pca():
    check("discriminant", "class_mean_pca")


def check(file, method):
    cases = json.loads(shared_file(f"vectors/{file}.json").read_text())
    cases = [case for case in cases if case["method"] == method]
    assert cases
    for case in cases:
        got = answers(case)
        for name, expected in case["expected"].items():
            value = got[name.removesuffix("_head")]
            value = value[: len(expected)] if name.endswith("_head") else value
            if name in ("classes", "predicted_new", "misclassified"):
                assert list(value) == expected, case["name"]
            else:
                np.testing.assert_allclose(value, expected, **case["tolerance"], strict=True)
