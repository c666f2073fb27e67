"""Outcome families: all that differs between two classes, many classes and a number.

A member answers with scores: the log odds of the second class, the log probability of each class,
or the standardised number. A chart holds its outcomes as shares, class numbers or standardised
numbers. Arrays of scores end in an axis of the family's `width`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import msgspec
import numpy as np
from scipy.special import expit, log_softmax, softmax

from chartwise.calibration import fit_logistic_map, log_odds
from chartwise.calibration.maps import CLIP, softplus
from chartwise.calibration.regression import root_mean_square
from chartwise.charts.kernels import layout
from chartwise.data.labels import Classes
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise.supervised.regression import rank_strata

_SLOPE_PENALTY = 10.0
_INTERCEPT_PENALTY = 3.0


class Link(msgspec.Struct, frozen=True):
    """From the members' mean scores to the model's."""

    intercept: float | tuple[float, ...] = 0.0
    """With many classes, it may be one for each."""
    slope: float = 1.0

    @classmethod
    def of(cls, intercepts: FloatArray, slope: float) -> "Link":
        values = tuple(intercepts.tolist())
        return cls(values if len(values) > 1 else values[0], float(slope))

    def shifted(self, shift: float) -> "Link":
        return Link.of(np.atleast_1d(self.intercept) + shift, self.slope)


@dataclass(frozen=True)
class Family:
    code: ClassVar[int]
    objective: ClassVar[str]
    """LightGBM's name for the loss."""
    loss_floor: ClassVar[float] = 0.5
    """Added to a summed loss, so that a perfect candidate leaves the noise a size."""

    width: int = 1
    bound: float = 12.0
    """Members' scores are clipped to this, so that one wild extrapolation cannot dominate."""
    prior_rows: float = 0.0
    """Pseudo-observations, shared out evenly, that smooth the global constant."""

    def encode(self, outcomes: FloatArray) -> FloatArray:
        """From a model's stored outcomes to those that its members are fitted to."""
        return outcomes

    def decode(self, fitted: FloatArray) -> FloatArray:
        return fitted

    def targets(self, y: FloatArray) -> FloatArray:
        return y[:, None]

    def strata(self, y: FloatArray) -> FloatArray:
        """For folds."""
        return y

    def mean(self, scores: AnyArray) -> AnyArray:
        """The inverse link."""
        raise NotImplementedError

    def pull(self, mean: AnyArray, change: AnyArray) -> AnyArray:
        """How far the mean moves for a small change in the scores."""
        raise NotImplementedError

    def scores_of(self, mean: FloatArray) -> FloatArray:
        raise NotImplementedError

    def normalised(self, scores: FloatArray) -> FloatArray:
        """A global model's scores, as a member's."""
        return scores.clip(-self.bound, self.bound)

    def focus(self, scores: FloatArray, top: IntArray) -> FloatArray:
        """What intervals and explanations speak of: the only score, or the top class's log odds."""
        return scores[..., 0]

    def focus_gradient(self, scores: FloatArray, top: IntArray) -> FloatArray:
        return np.ones(scores.shape)

    def predictor_gradient(self, scores: FloatArray) -> FloatArray:
        """Of a chart's scores, each by the linear predictor of its local fit."""
        return np.ones(scores.shape)

    def losses(self, scores: AnyArray, targets: FloatArray) -> AnyArray:
        """Squared error, or half the Brier loss over all classes."""
        errors: AnyArray = np.square(self.mean(scores) - targets).sum(axis=-1)
        return errors / min(self.width, 2)

    def reported_loss(self, mean_loss: float) -> float:
        """Rounded, so that equal candidates tie."""
        return round(mean_loss, 8)

    def log_loss(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> float:
        """Summed, up to a constant."""
        raise NotImplementedError

    def fit_link(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> Link:
        """With a slope that is not negative, and is drawn towards 1."""
        raise NotImplementedError

    def means(self, y: FloatArray, weights: FloatArray | None) -> FloatArray:
        """Those of the global constant."""
        prior = self.prior_rows / max(self.width, 2)
        return (len(y) * self._plain_means(y, weights) + prior) / (len(y) + self.prior_rows)

    def sample(
        self, y: FloatArray, weights: FloatArray, max_count: int, seed: int
    ) -> tuple[IntArray, FloatArray]:
        """At most `max_count` ascending rows that have weight, and their inverse sampling rates.

        Each class gets up to an even part of the sample, since a rare one's rows tell the most.
        """
        random, sampling_weights = np.random.default_rng(seed), np.zeros(len(y))
        classes = sorted((np.flatnonzero((weights > 0) & each) for each in self._masks(y)), key=len)
        for done, rows in enumerate(classes):
            count = min(len(rows), max_count // (len(classes) - done))
            sampling_weights[random.choice(rows, count, replace=False)] = len(rows) / max(count, 1)
            max_count -= count
        sample = np.flatnonzero(sampling_weights)
        return sample, sampling_weights[sample]

    def _plain_means(self, y: FloatArray, weights: FloatArray | None) -> FloatArray:
        return np.array([np.average(y, weights=weights)])

    def _masks(self, y: FloatArray) -> Iterable[BoolArray]:
        raise NotImplementedError


class Bernoulli(Family):
    code, objective = layout.BERNOULLI, "cross_entropy"

    def mean(self, scores: AnyArray) -> AnyArray:
        return np.asarray(expit(scores))

    def pull(self, mean: AnyArray, change: AnyArray) -> AnyArray:
        return np.asarray(mean * (1 - mean) * change)

    def scores_of(self, mean: FloatArray) -> FloatArray:
        return log_odds(mean)

    def log_loss(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> float:
        return float(weights @ (softplus(scores) - targets * scores)[:, 0])

    def fit_link(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> Link:
        line = fit_logistic_map(scores[:, 0], targets[:, 0], weights, penalty=_SLOPE_PENALTY)
        return Link(line.intercept, line.slope)

    def _masks(self, y: FloatArray) -> Iterable[BoolArray]:
        return y >= 0.5, y < 0.5


class Multinomial(Family):
    code, objective = layout.MULTINOMIAL, "multiclass"

    def targets(self, y: FloatArray) -> FloatArray:
        return np.asarray(y[:, None] == np.arange(self.width), np.float64)

    def mean(self, scores: AnyArray) -> AnyArray:
        return np.asarray(softmax(scores, axis=-1))

    def pull(self, mean: AnyArray, change: AnyArray) -> AnyArray:
        return np.asarray(mean * (change - np.vecdot(mean, change)[..., None]))

    def scores_of(self, mean: FloatArray) -> FloatArray:
        return np.log(np.maximum(mean, CLIP))

    def normalised(self, scores: FloatArray) -> FloatArray:
        shifted = scores - scores.max(axis=-1, keepdims=True)
        return super().normalised(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))

    def focus(self, scores: FloatArray, top: IntArray) -> FloatArray:
        is_top = top[:, None] == np.arange(self.width)
        rivals = np.logaddexp.reduce(np.where(is_top, -np.inf, scores), axis=-1)
        return np.asarray(np.where(is_top, scores, 0).sum(axis=-1) - rivals)

    def focus_gradient(self, scores: FloatArray, top: IntArray) -> FloatArray:
        is_top = top[:, None] == np.arange(self.width)
        return np.asarray(is_top - self.mean(np.where(is_top, -np.inf, scores)))

    def predictor_gradient(self, scores: FloatArray) -> FloatArray:
        return -np.expm1(scores)

    def log_loss(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> float:
        return -float(weights @ np.vecdot(targets, log_softmax(scores, axis=-1)))

    def fit_link(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> Link:
        """Temperature scaling, with a shrunken intercept for each class."""
        from scipy.optimize import minimize

        center = np.average(scores, axis=0, weights=weights)
        deviations = scores - center
        penalties = np.r_[np.full(self.width, _INTERCEPT_PENALTY), _SLOPE_PENALTY]

        def measure(move: FloatArray) -> tuple[float, FloatArray]:
            moved = scores + move[:-1] + move[-1] * deviations
            residuals = weights[:, None] * (self.mean(moved) - targets)
            gradient = np.r_[residuals.sum(axis=0), np.vdot(residuals, deviations)]
            loss = self.log_loss(moved, targets, weights) + penalties @ move**2 / 2
            return loss, gradient + penalties * move

        bounds = [(-np.inf, np.inf)] * self.width + [(-1.0, np.inf)]
        # Wherever it stops is no worse than the start, which changes nothing.
        move = minimize(measure, np.zeros(len(penalties)), jac=True, bounds=bounds, tol=1e-7).x
        return Link.of(move[:-1] - move[-1] * center, 1 + move[-1])

    def _plain_means(self, y: FloatArray, weights: FloatArray | None) -> FloatArray:
        mass = np.bincount(y.astype(np.int64), weights, self.width)
        return np.asarray(mass / mass.sum())

    def _masks(self, y: FloatArray) -> Iterable[BoolArray]:
        return (y == code for code in range(self.width))


@dataclass(frozen=True)
class Gaussian(Family):
    code: ClassVar[int] = layout.GAUSSIAN_OUTCOME
    objective: ClassVar[str] = "regression"
    loss_floor: ClassVar[float] = 1e-9

    center: float = 0.0
    scale: float = 1.0
    floor: float = -math.inf
    """Of predictions: 0, if no outcome is below it."""

    def encode(self, outcomes: FloatArray) -> FloatArray:
        # A row without weight may lie any number of deviations away.
        return ((outcomes - self.center) / self.scale).clip(-self.bound, self.bound)

    def decode(self, fitted: FloatArray) -> FloatArray:
        return np.maximum(self.center + self.scale * fitted, self.floor)

    def strata(self, y: FloatArray) -> FloatArray:
        return rank_strata(y)

    def mean(self, scores: AnyArray) -> AnyArray:
        return scores

    def pull(self, mean: AnyArray, change: AnyArray) -> AnyArray:
        return change

    def scores_of(self, mean: FloatArray) -> FloatArray:
        return mean

    def reported_loss(self, mean_loss: float) -> float:
        return self.scale * round(math.sqrt(mean_loss), 8)

    def log_loss(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> float:
        """At the likeliest variance."""
        squares = weights @ self.losses(scores, targets) + self.loss_floor
        return float(weights.sum()) / 2 * math.log(squares)

    def fit_link(self, scores: FloatArray, targets: FloatArray, weights: FloatArray) -> Link:
        z, y = scores[:, 0], targets[:, 0]
        z_mean, y_mean = np.average(z, weights=weights), np.average(y, weights=weights)
        penalty = _SLOPE_PENALTY * np.average((y - z) ** 2, weights=weights) + self.loss_floor
        covariance, variance = weights * (z - z_mean) @ (y - y_mean), weights @ (z - z_mean) ** 2
        slope = max(float((covariance + penalty) / (variance + penalty)), 0.0)
        return Link(float(y_mean - slope * z_mean), slope)

    def _masks(self, y: FloatArray) -> Iterable[BoolArray]:
        return (np.ones(len(y), np.bool_),)


def family_of(
    classes: Classes | None, outcomes: FloatArray, weights: FloatArray | None, mass: float
) -> Family:
    """For a model's stored outcomes. `mass` is the spec's `intercept_mass`."""
    if classes is None:
        shares = np.ones(len(outcomes)) if weights is None else weights
        shares, anchor = shares / shares.sum(), outcomes[shares.argmax()]
        # Averaging differences from one row gives a constant outcome exact zeros.
        center = float(anchor + (shares * (outcomes - anchor)).sum())
        scale = root_mean_square(outcomes - center, shares) or 1.0
        counted = outcomes[shares > 0]
        reach = float(np.abs(counted - center).max()) / scale
        floor = 0.0 if counted.min() >= 0 else -math.inf
        return Gaussian(bound=min(3 * reach, 1e9), center=center, scale=scale, floor=floor)
    if (n_classes := len(classes.labels)) > 2:
        return Multinomial(n_classes, prior_rows=2 * mass)
    return Bernoulli(prior_rows=2 * mass)
