import numpy as np
import pytest
from scipy.special import expit

from chartwise import InvalidInput
from chartwise.calibration import (
    LogisticMap,
    fit_logistic_map,
    prevalence_shift,
    prevalence_weights,
)


@pytest.mark.parametrize("scale", [0.0, 1e-3, 1.0, 1e4])
def test_the_fit_is_the_penalised_optimum(scale):
    random = np.random.default_rng(0)
    truth = random.normal(size=200)
    z, y = 30 + scale * truth, (random.random(200) < expit(2 * truth)).astype(float)
    line = fit_logistic_map(z, y)
    residual = expit(line(z)) - y
    assert residual.sum() == pytest.approx(0, abs=1e-6)
    assert residual @ (z - z.mean()) == pytest.approx(10 * (1 - line.slope), abs=1e-5)


def test_a_ranking_is_turned_round_only_on_request():
    z = np.linspace(-3, 3, 200)
    y = expit(-z)
    assert fit_logistic_map(z, y).slope == 0
    assert fit_logistic_map(z, y, penalty=0, may_reverse=True).slope == pytest.approx(-1)


def test_a_single_class_is_refused():
    with pytest.raises(InvalidInput, match="single class"):
        fit_logistic_map(np.arange(3.0), np.ones(3))


def test_maps_compose():
    first, second, z = LogisticMap(1, 2), LogisticMap(-3, 0.5), np.arange(3.0)
    assert first.then(second)(z) == pytest.approx(second(first(z)))


def test_prevalence_moves_the_base_rate():
    assert prevalence_shift(0.1, 0.4).probability(np.array([0.4])) == pytest.approx(0.1)
    y = np.array([0.0, 1, 1, 1])
    assert np.average(y, weights=prevalence_weights(0.1, y)) == pytest.approx(0.1)
