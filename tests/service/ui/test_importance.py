"""Importance and explanations of linear rules, on the version's page and over HTTP."""

import numpy as np
import pytest

from tests.service.ui.browsing import HOSTILE

pytestmark = pytest.mark.setups("folder")
X = np.random.default_rng(0).normal(size=(300, 12))
SCORE = X[:, :4] @ [2, 1, 0.7, 0.4] + np.random.default_rng(1).normal(size=300)
NAMES = ["income", HOSTILE[1], *(f"column_{at}" for at in range(2, 12))]


@pytest.mark.parametrize(
    ("kind", "y", "features", "words"),
    [
        ("linear", 1000 * SCORE, None, "Column 0 Its value A higher value"),
        ("logistic", SCORE > 0, NAMES, "income Its value class true"),
        ("discriminant", np.digitize(SCORE, [-1, 1]), NAMES, "income Its value class 2"),
    ],
    ids=["linear", "two", "many"],
)
def test_the_page_shows_the_columns_that_matter(visitor, server, name, kind, y, features, words):
    version = server.fit(name, {"kind": kind}, X=X.tolist(), y=y.tolist(), features=features)
    row, first = [2.0] + [0.5] * 11, features[0] if features else 0
    reply = server.use(name, "predict", X=[row], include=["explanation"])
    assert version["summary"]["importance"]["columns"][0]["name"] == first
    assert reply["explanation"]["columns"][0][0] == first

    visitor.go(f"/ui/models/{name}/versions/1")
    for box, cell in zip(visitor.page.locator("[name=cell]").all(), row, strict=True):
        box.fill(str(cell))
    visitor.click("Try this row", "button")

    visitor.inspect(f"importance-{kind}")
    assert visitor.text("#importance tbody strong") == ("income" if features else "Column 0")
    assert "the first 10 of 12 columns" in visitor.text("#importance")
    assert words in visitor.text("#explanation")
    assert "any probability" not in visitor.text("#answer")
