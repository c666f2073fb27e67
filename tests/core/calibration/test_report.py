import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from chartwise import InvalidInput
from chartwise.calibration import Report, brier_difference, compute_report


def pairs(n, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    z = random.normal(0, 1.5, n)
    return expit(z), (random.random(n) < expit(z + shift)).astype(float)


@pytest.mark.parametrize("weighted", [False, True])
def test_figures_agree_with_scikit_learn(weighted):
    p, y = pairs(800, shift=0.4)
    p = p.round(2).clip(0.01, 0.99)
    w = np.random.default_rng(1).uniform(0.2, 3, 800) if weighted else None
    report = compute_report(p, y, weights=w)
    fitted = IsotonicRegression().fit(p, y, w).predict(p)
    best = metrics.brier_score_loss(y, fitted, sample_weight=w)
    line = LogisticRegression(C=1e12, tol=1e-10).fit(logit(p)[:, None], y, w)
    assert report.brier == pytest.approx(metrics.brier_score_loss(y, p, sample_weight=w))
    assert report.log_loss == pytest.approx(metrics.log_loss(y, p, sample_weight=w))
    assert report.auc == pytest.approx(metrics.roc_auc_score(y, p, sample_weight=w))
    assert report.miscalibration == pytest.approx(report.brier - best)
    assert report.discrimination == pytest.approx(report.uncertainty - best)
    assert report.slope == pytest.approx(line.coef_[0, 0], rel=1e-5)
    assert np.average(expit(logit(p) + report.intercept) - y, weights=w) == pytest.approx(0)


def test_abstentions_and_pending_predictions_are_counted_apart():
    statuses = np.array(["converged", "tied_maxima", "converged"], dtype=object)
    p, y = np.array([0.2, np.nan, 0.9]), np.array([0.0, 1, 1])
    report = compute_report(p, y, statuses=statuses, pending=1)
    assert (report.n, report.coverage, report.brier, report.ece) == pytest.approx(
        (2, 2 / 3, 0.025, 0.15)
    )
    assert msgspec.to_builtins(report.by_status["tied_maxima"]) == {"n": 1, "brier": None}
    assert report.histogram.counts == (0, 0, 1, 0, 0, 0, 0, 0, 0, 1)


@pytest.mark.parametrize(
    ("p", "y", "null", "why"),
    [
        ([], [], "brier", "no pairs"),
        ([0.2, 0.7], [1, 1], "auc", "single class"),
        ([0.5, 0.5], [0, 1], "slope", "all equal"),
        ([0.2, 0.7], [0, 1], "slope", "separate"),
    ],
)
def test_undefined_figures_are_null_with_a_note(p, y, null, why):
    report = compute_report(np.array(p), np.array(y, dtype=float))
    assert getattr(report, null) is None
    assert why in report.notes[0]


@given(
    st.lists(st.tuples(st.floats(0, 1) | st.sampled_from([0.0, 1.0]), st.booleans()), max_size=30)
)
def test_any_pairs_give_a_finite_report_that_survives_storage(rows):
    p, y = np.array(rows, dtype=float).reshape(-1, 2).T
    report = compute_report(p, y)
    assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report


@pytest.mark.parametrize("n", [300, 50_000])
def test_the_band_holds_calibrated_curves_and_not_shifted_ones(n):
    def share_inside(seed, shift):
        curve = compute_report(*pairs(n, seed, shift)).curve
        assert len(curve.predicted) <= 101
        observed = np.array(curve.observed)
        return np.mean((curve.lower <= observed + 1e-9) & (observed - 1e-9 <= curve.upper))

    assert np.mean([share_inside(seed, 0) for seed in range(8)]) > 0.9
    assert share_inside(0, 1.5) < 0.5


def test_probabilities_outside_the_unit_interval_are_refused():
    with pytest.raises(InvalidInput, match="within"):
        compute_report(np.array([1.5]), np.array([1.0]))


def test_the_brier_difference_is_a_paired_t_interval_that_copies_do_not_narrow():
    from scipy.stats import ttest_rel

    p, y = pairs(60)
    other = np.full(60, 0.5)
    expected = ttest_rel((p - y) ** 2, (other - y) ** 2).confidence_interval()
    plain = brier_difference(p, other, y)
    copied = brier_difference(*(np.tile(v, 3) for v in (p, other, y, np.arange(60))))
    assert (plain.lower, plain.upper) == pytest.approx(expected)
    assert (copied.lower, copied.upper) == pytest.approx(expected)
    assert brier_difference(p[:1], other[:1], y[:1]).lower is None
    assert brier_difference(p * np.nan, other, y).n == 0
