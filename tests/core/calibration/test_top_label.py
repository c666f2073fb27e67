import numpy as np
import pytest

from chartwise.calibration.top_label import TopLabelReport
from tests.core.supervised.test_external import draw


@pytest.mark.parametrize("repeats", [1, 10])
def test_calibrated_classes_are_seldom_noted_even_if_subjects_repeat(repeats):
    n_noted = 0
    for seed in range(200):
        P, y = (each.repeat(repeats, axis=0) for each in draw(6, 400, seed))
        groups = np.arange(400).repeat(repeats)
        report = TopLabelReport.of(tuple("abcdef"), P.argmax(axis=1), P.max(axis=1), y, groups)
        n_noted += any("Chance" in note for note in report.notes)
    assert n_noted <= 10
