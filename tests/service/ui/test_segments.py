import numpy as np
import pytest

from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, rows
from tests.service.monitoring.test_segments import numeric_sites, opposite_sites
from tests.service.ui.browsing import HOSTILE, Visitor

pytestmark = pytest.mark.setups("folder")


def test_a_firing_segment_turns_the_pages_red(server, name, page):
    model, visitor = MonitoredModel(server, name, LOGISTIC), Visitor(page, server)
    ids, _, _, y = opposite_sites(model)
    model.label(ids, y)
    model.traffic(4, segments={HOSTILE[0]: [text[:200] for text in HOSTILE]})
    server.use(name, "predict", X=(np.array(rows(3000)) * [5, 1, 1]).tolist())

    visitor.go(f"/ui/models/{name}/calibration")
    visitor.inspect("calibration-segments")
    assert "no longer hold in 2 segments" in visitor.text("#alarm")
    assert "Where site is west, they have been too high since" in visitor.text("#alarm")
    assert "Calibrated" not in visitor.text()
    assert HOSTILE[1] in visitor.text("#segment-1")
    assert visitor.text("#segment-2").count("Firing") == 2
    assert "Drifting: 1 of 3 columns" in visitor.text("#columns")
    visitor.go(f"/ui/models/{name}")
    assert "Alarm firing" in visitor.text()


def test_a_model_of_a_number_shows_its_errors_by_segment(visitor, name):
    model, *_ = numeric_sites(visitor.server, name)

    visitor.go(f"/ui/models/{name}/calibration")
    visitor.inspect("calibration-segments-number")
    east = model.get(by="site")["by_segment"]["site"]["east"]
    assert f"east Off 300 {east['bias']:.4g}" in visitor.text("#segment-1").replace("\u2212", "-")
    assert east["faults"][0] in visitor.text("#segment-1")
