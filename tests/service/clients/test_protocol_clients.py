import json
from contextlib import closing

import pytest

from tests.service.clients import foreign
from tests.service.running import CHART, Server, labelled_rows

FEATURES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    """A server with keys, and its answers under /v1."""
    folder = tmp_path_factory.mktemp("protocol")
    keys = "manage:fitter,predict:caller"
    with closing(Server(folder / "log", data_dir=folder / "data", api_keys=keys)) as server:
        server.http.headers["Authorization"] = "Bearer fitter"
        y = [("control", "case")[label] for label in labelled_rows()["y"]]
        for ridge in (1, 5):
            server.fit("risk", CHART | {"positive": "case", "ridge": ridge}, y=y, features=FEATURES)
        server.fit("axes", {"kind": "pca", "n_components": 2}, y=None)
        X = labelled_rows(30, seed=1)["X"]
        rows = [{"age": 20 + row, "plan": "ab"[row % 2]} for row in range(60)]
        server.fit("churn", {"kind": "logistic"}, X=rows, y=[0, 0, 1] * 20, keep=["age"])
        rows = [{"age": None, "plan": "a"}, {"age": 30, "plan": None}, {"age": 41, "plan": "é"}]
        case = {
            "columns": {name: [row[name] for row in rows] for name in rows[0]},
            "churn": server.use("churn", "predict", X=rows),
            "X": X,
            "features": FEATURES,
            "predictions": server.use("risk", "predict", X=X),
            "scores": server.use("axes", "project", X=X)["scores"],
        }
        (folder / "case.json").write_text(json.dumps(case))
        yield server.url, "caller", folder / "case.json"


@pytest.mark.parametrize("script", ["with_triton.py", "with_kserve.py"])
def test_the_client_gets_the_answers_of_v1(arguments, script):
    foreign.run("python", foreign.HERE / script, *arguments)
