import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics

from chartwise.calibration import compute_report
from tests.benchmarks.auc import SITUATIONS, coverage
from tests.core.calibration.test_report import pairs


def bounds(*arguments, **options):
    report = compute_report(*arguments, **options)
    return report.auc_lower, report.auc_upper


def test_the_interval_is_delongs_from_all_pairs():
    p, y = pairs(300)
    p = p.round(1)
    wins = (np.sign(p[y == 1, None] - p[y == 0]) + 1) / 2
    error = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    auc = wins.mean()
    ends = stats.t.interval(0.95, min(wins.shape) - 1, logit(auc), error / (auc * (1 - auc)))
    assert bounds(p, y) == pytest.approx(expit(ends))


def test_copies_within_groups_add_no_certainty():
    p, y = pairs(100)
    copies = bounds(p.repeat(7), y.repeat(7), groups=np.arange(700) // 7 * 10**15)
    assert copies == pytest.approx(bounds(p, y))


@pytest.mark.parametrize("name", SITUATIONS)
def test_the_interval_covers(name):
    assert coverage(300, **SITUATIONS[name]) > 0.92


def test_separated_classes_leave_room_for_doubt_that_shrinks_with_the_rows():
    few, many = (bounds(np.linspace(0.1, 0.9, 2 * n), np.repeat([0.0, 1], n)) for n in (10, 500))
    assert 0.8 < few[0] < 0.9 < 0.99 < many[0] < 1 == few[1] == many[1]


def test_a_lone_positive_gives_no_interval():
    report = compute_report(np.array([0.2, 0.5, 0.7]), np.array([0.0, 1, 0]))
    assert (report.auc, report.auc_lower) == (0.5, None) and "no interval" in report.notes[0]


@pytest.mark.parametrize("n", [40, 5000])
def test_the_curve_is_part_of_scikit_learns(n):
    (p, y), w = pairs(n), np.random.default_rng(1).uniform(0.2, 3, n)
    report = compute_report(p := p.round(3), y, weights=w)
    false, true, thresholds = metrics.roc_curve(y, p, sample_weight=w, drop_intermediate=False)
    roc = report.roc
    shown = np.isin(thresholds, [np.inf, *roc.threshold[1:]])
    assert shown.all() if n == 40 else 90 < shown.sum() <= 101
    assert roc.false_positive_rate == pytest.approx(false[shown])
    assert roc.true_positive_rate == pytest.approx(true[shown])
    assert metrics.auc(false[shown], true[shown]) == pytest.approx(report.auc, abs=1e-3)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.floats(1e-9, 1e9)), min_size=2))
def test_the_interval_holds_the_auc(rows):
    p, y, w = np.array(rows).T
    report = compute_report(p, y, weights=w)
    assert report.auc_lower is None or 0 <= report.auc_lower <= report.auc <= report.auc_upper <= 1
