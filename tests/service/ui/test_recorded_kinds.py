"""The pages of models that predict a number, or one of many classes, or that run elsewhere."""

import numpy as np
import pytest

from tests.core.supervised.test_external import EXTERNAL, draw
from tests.service.monitoring import test_regression as regression
from tests.service.monitoring.monitored import MonitoredModel, new_ids
from tests.service.ui.browsing import HOSTILE

pytestmark = pytest.mark.setups("folder")


def test_a_regression_shows_its_errors(visitor, name, tmp_path):
    model, (X, y), ids = (
        regression.fitted(visitor.server, name),
        regression.draw(300, 1),
        new_ids(300),
    )
    visitor.go(path := f"/ui/models/{name}/calibration")
    visitor.run_commands("#empty", tmp_path)
    model.predict(ids, X)
    visitor.go(path)
    assert "No outcomes yet" in visitor.text("#empty")
    model.label(ids, y + 3)
    visitor.go(path)
    visitor.inspect("calibration-number")
    assert "too low" in visitor.text("#verdict")
    assert f"RMSE {model.get()['rmse']:.4g}" in visitor.text("#figures")
    assert visitor.page.locator("figure img").count() == 3


def test_an_external_model_of_many_classes_shows_each(visitor, name, tmp_path):
    (P, y), labels, ids = draw(3), np.array(["cat", *HOSTILE[:2]]), new_ids(400)
    spec = EXTERNAL | {"classes": labels.tolist()}
    model = MonitoredModel(visitor.server, name, spec, X=P.tolist(), y=labels[y].tolist())
    visitor.go(f"/ui/models/{name}/versions/1")
    visitor.page.locator("details:has(#row) > summary").click()
    visitor.page.fill("#row", "0.2, 0.3, 0.5")
    visitor.click("Try the pasted row", "button")
    visitor.inspect("version-external", audit=False)
    assert "come back unchanged" in visitor.text() and "Confusion" in visitor.text("#validation")
    visitor.go(path := f"/ui/models/{name}/calibration")
    visitor.run_commands("#empty", tmp_path)
    model.predict(ids, P.tolist())
    model.label(ids, labels[y])
    visitor.go(path)
    visitor.inspect("calibration-classes")
    assert f"cat {np.sum(y == 0)} " in visitor.text("#by-class")
    assert HOSTILE[0] in visitor.text("#confusion")
