"""A weighted PCA names a broken sensor through every interface."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import chartwise
from tests.core.projections.plain import signal_table
from tests.service.cli.test_remote import run
from tests.service.inference.test_protocol import arrays, infer, tensor
from tests.service.running import expect_problem, new_name

pytestmark = pytest.mark.setups("folder")
X = signal_table(200, 6)
ROWS = X[:6] + 20 * np.eye(6)
NAMES = ["a", "b, c", "<i>d</i>", "e", "f", "g"]
SPEC = {"kind": "pca", "n_components": 3, "column_weights": {"e": 2}}
EXPECTED = chartwise.fit(SPEC, X, features=NAMES).project(ROWS, include="explanation")


@pytest.fixture(scope="module")
def model(server):
    return server.fit(new_name(), SPEC, X=X.tolist(), y=None, features=NAMES)["model"]


def test_json(server, model):
    reply = server.use(model, "project", X=ROWS.tolist(), include=["explanation"])

    for name, expected in EXPECTED["explanation"].items():
        assert reply["explanation"][name]["columns"] == expected["columns"].tolist()
        contributions = reply["explanation"][name]["contributions"]
        np.testing.assert_allclose(contributions, expected["contributions"])
    assert "explanation" not in server.use(model, "project", X=ROWS.tolist())


def test_table_formats(server, model):
    def ask(media_type):
        url, headers = f"/v1/models/{model}/project?include=explanation", {"Accept": media_type}
        reply = server.http.post(url, json={"X": ROWS.tolist()}, headers=headers)
        return io.BytesIO(reply.raise_for_status().content)

    arrow = pa.ipc.open_stream(ask("application/vnd.apache.arrow.stream")).read_pandas()
    for frame in (pd.read_csv(ask("text/csv")), arrow):
        assert frame["explanation_q_columns_0"].tolist() == NAMES
        expected = EXPECTED["explanation"]["t2"]["contributions"][:, 1]
        np.testing.assert_allclose(frame["explanation_t2_contributions_1"], expected)
    np.testing.assert_allclose(np.load(ask("application/x-npy")), EXPECTED["scores"])


def test_tensors_give_positions_as_text(server, name):
    server.fit(name, {"kind": "pca"}, X=X.tolist(), y=None)
    reply = arrays(infer(server, name, tensor(ROWS), parameters={"include": "explanation"}))

    assert [row[0] for row in reply["explanation_t2_columns"]] == list("012345")
    assert reply["explanation_q_columns"] == [[""] * 5] * 6


def test_command_line(server, model, tmp_path):
    pd.DataFrame(ROWS, columns=NAMES).to_csv(file := tmp_path / "rows.csv", index=False)
    result = run(server.url, "project", model, file, "--include", "explanation", "--batch-rows", 4)

    assert pd.read_csv(io.StringIO(result.stdout))["explanation_q_columns_0"].tolist() == NAMES


def test_page(server, model, page):
    page.goto(f"{server.url}/ui/models/{model}/versions/1")
    for box, cell in zip(page.locator("input[name=cell]").all(), ROWS[2], strict=True):
        box.fill(str(cell))
    page.get_by_role("button", name="Try this row").click()

    for statistic in ("q", "t2"):
        assert page.locator(f"#contributions-{statistic} tbody th").first.inner_text() == NAMES[2]


def test_refusals(server, model, name):
    def ask(model, extra):
        url = f"/v1/models/{model}/project?include={extra}"
        return server.http.post(url, json={"X": ROWS.tolist()})

    server.fit(name, {"kind": "eof"}, X=X.tolist(), y=None)
    assert "pca model" in expect_problem(422, "unsupported_operation", ask(name, "explanation"))
    assert "'explanation'" in expect_problem(422, "invalid_field", ask(model, "interval"))


def test_fitted_weights_come_with_their_columns(server, model):
    url = f"/v1/models/{model}/versions/1/fitted?array=column_weights"
    frame = pd.read_csv(io.StringIO(server.http.get(url, headers={"Accept": "text/csv"}).text))

    assert frame.set_index("column")["column_weights"].idxmax() == "e"
