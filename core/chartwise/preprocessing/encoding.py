"""Learning how to encode each column from training rows alone, so that any fold can do it anew."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from chartwise.data.dataset import Dataset, Origin, Preprocess
from chartwise.data.folds import linked_groups
from chartwise.data.schema import Schema
from chartwise.data.statistics import ColumnStatistics
from chartwise.limits import Limits
from chartwise.numerics.arrays import AnyArray, BoolArray, FloatArray, IntArray
from chartwise.preprocessing.encoder import CYCLES, Encoder, Rule

_INNER_FOLDS = 10
_MAX_ENCODED_CLASSES = 16
_COMMON_SHARE = 0.05
_HARMONICS = {"year": 2, "week": 3, "day": 2}
_CYCLE_LEVEL, _MISSING_LEVEL = 0.002, 0.05
"""The chance that a cycle, or a flag for missing cells, is kept although it says nothing."""
_SAMPLE_ROWS = 20_000


class Style(NamedTuple):
    """The encoding that suits a kind of model."""

    max_indicators: int = 32
    """A category with more levels is encoded by the outcome's mean, if the kind predicts."""
    drops_reference: bool = False
    """Whether the most frequent level goes without an indicator, as an intercept stands for it."""
    standardizes: bool = False
    """Whether numbers beside indicators need their scale."""


class Plan(NamedTuple):
    """What every fold's encoding has in common."""

    schema: Schema
    style: Style
    outcome: str | None
    """`classes` or `number`, or None for a kind that does not predict."""
    fills: bool
    seed: int
    limits: Limits


class _Output(NamedTuple):
    rule: Rule
    a: float = 0.0
    b: float = 0.0
    fill: float = 0.0
    means: FloatArray | None = None
    """For `LEVEL_MEAN`, each level's."""
    training: FloatArray | None = None
    """What the training rows get, if that differs from what new rows do."""


class _Outcomes(NamedTuple):
    """The outcome as centred columns: the number itself, or indicators of the main classes."""

    Y: FloatArray
    weights: FloatArray
    """Their mean is 1, among the rows that have any."""
    folds: IntArray

    @classmethod
    def of(cls, data: Dataset, plan: Plan) -> "_Outcomes | None":
        if plan.outcome is None or data.y is None:
            return None
        y, weights = data.y, _weights(data)
        Y = _class_indicators(y) if plan.outcome == "classes" or y.dtype == object else y[:, None]
        Y = Y - np.average(Y, axis=0, weights=weights)
        groups = linked_groups(data.groups, data.ids)
        units = np.arange(len(y)) if groups is None else groups
        # Apart from the seed's plain stream, by which the rows themselves may have been shuffled.
        random = np.random.default_rng(plan.seed).spawn(1)[0]
        folds = random.permutation(units.max() + 1)[units] % _INNER_FOLDS
        return cls(Y / (np.abs(Y).max() or 1), weights, folds)

    def follow(
        self, columns: FloatArray, rows: IntArray, level: float, trend: bool = False
    ) -> bool:
        """Whether these columns explain more of the outcome than chance would: a score test.

        With `trend`, the first column is only allowed for.
        """
        roots = np.sqrt(self.weights[rows])[:, None]
        basis, upper = np.linalg.qr(np.column_stack([np.ones(len(rows)), columns]) * roots)
        basis = basis * (np.abs(upper.diagonal()) > 1e-6 * np.sqrt(len(rows)))
        known, tested = np.split(basis, [1 + trend], axis=1)
        Y = self.Y[rows] * roots
        Y -= known @ (known.T @ Y)
        variances = np.square(Y).mean(axis=0)
        freedom = np.count_nonzero(tested.any(axis=0)) * np.count_nonzero(variances > 1e-20)
        score = np.square(tested.T @ Y).sum(axis=0) @ (1 / np.maximum(variances, 1e-20))
        return bool(freedom and score > chdtri(freedom, level))


def fit_encoding(
    plan: Plan, data: Dataset, statistics: ColumnStatistics | None = None
) -> tuple[Encoder, Dataset]:
    """The encoder, and the encoded rows, which know how each fold can encode them anew."""
    schema, X, weights = plan.schema, data.X, _weights(data)
    counted = X if weights.all() else X[weights > 0]
    if statistics is None or counted is not X:
        statistics = ColumnStatistics.of(counted)
    numbers = np.concatenate([schema.positions("part"), schema.positions("number")])
    incomplete = np.flatnonzero(statistics.n_filled < len(counted))
    typed = schema.positions("category", "date")
    parameters, fills = np.tile([0.0, 1.0], (len(numbers), 1)), statistics.mean.copy()
    for column in incomplete[schema.is_numeric[incomplete]]:
        cells = counted[:: -(-len(counted) // _SAMPLE_ROWS), column]
        if (cells := cells[~np.isnan(cells)]).size:
            fills[column] = np.median(cells)
    fills = fills[numbers] if plan.fills else np.full(len(numbers), np.nan)
    if plan.style.standardizes and typed.size and not schema.positions("part").size:
        spread = np.where(np.isnan(counted[:, numbers]), fills, counted[:, numbers]).std(axis=0)
        parameters[:, 1] = 1 / np.where(spread > 1e-100, spread, 1)
        fills *= parameters[:, 1]

    derived = list(_derived(plan, data, typed, incomplete)) if typed.size or incomplete.size else []
    if not len(numbers) and not derived:
        # No column says anything, and a model needs one all the same.
        derived = [(0, _Output(Rule.MISSING))]
    encoder = _assembled(numbers, parameters, fills, derived)
    column_map, is_ready = encoder.column_map(schema), statistics.n_filled.min() == len(X)
    if column_map is None and (is_ready or not plan.fills):
        return encoder, data
    plan.limits.check_shape("The encoded table", len(X), len(encoder.sources))
    Z = encoder.encode(X)
    for at, (_, output) in enumerate(derived, len(numbers)):
        if output.training is not None:
            Z[:, at] = output.training
    origin = Origin(data, partial(_refit, plan), len(schema.positions("part")) == schema.count)
    features = encoder.labels(schema)
    return encoder, replace(data, X=Z, features=features, column_map=column_map, origin=origin)


def _refit(plan: Plan, training: Dataset) -> tuple[Dataset, Preprocess]:
    encoder, encoded = fit_encoding(plan, training)
    return encoded, encoder.encode


def _assembled(
    numbers: IntArray, parameters: FloatArray, fills: FloatArray, derived: list[tuple[int, _Output]]
) -> Encoder:
    outputs, means, n_means = [], [np.empty(0)], 0
    for _, output in derived:
        if output.means is not None:
            means.append(output.means)
            output, n_means = output._replace(a=n_means), n_means + len(means[-1])
        outputs.append(output)
    return Encoder(
        np.r_[numbers, np.array([source for source, _ in derived], np.int64)],
        np.array([Rule.LINEAR] * len(numbers) + [each.rule for each in outputs], np.int64),
        np.vstack([parameters, *([each.a, each.b] for each in outputs)]),
        np.r_[fills, [each.fill for each in outputs]],
        np.concatenate(means),
    )


def _derived(
    plan: Plan, data: Dataset, typed: IntArray, incomplete: IntArray
) -> Iterator[tuple[int, _Output]]:
    """Each encoded column that is not simply a number, with the column that it comes from."""
    outcomes, weights = _Outcomes.of(data, plan), _weights(data)
    sample = np.flatnonzero(weights)[:: -(-np.count_nonzero(weights) // _SAMPLE_ROWS)]
    for column in np.union1d(typed, incomplete).tolist():
        cells = np.ascontiguousarray(data.X[:, column])
        is_seen = np.isfinite(cells) & (weights > 0)
        if not is_seen.any():
            continue
        if (levels := plan.schema.categories.get(column)) is not None:
            outputs = _of_category(cells, weights * is_seen, len(levels.labels), plan, outcomes)
        elif column in typed:
            outputs = _of_date(cells, sample[is_seen[sample]], is_seen, outcomes)
        else:
            outputs = iter(())
        yield from ((column, output) for output in outputs)
        if not (outcomes and plan.fills and column in incomplete):
            continue
        if outcomes.follow(np.where(is_seen[sample], 0.0, 1.0), sample, _MISSING_LEVEL):
            yield column, _Output(Rule.MISSING, fill=1.0)


def _of_category(
    cells: FloatArray, weights: FloatArray, n_levels: int, plan: Plan, outcomes: _Outcomes | None
) -> Iterator[_Output]:
    codes = np.where(np.isfinite(cells), cells, 0).astype(np.int64)
    shares = np.bincount(codes, weights, n_levels) / weights.sum()
    ranked = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    if len(ranked) <= plan.style.max_indicators:
        shown = ranked[int(plan.style.drops_reference or len(ranked) <= 2) :]
    elif outcomes is None:
        shown = ranked[: plan.style.max_indicators]
    else:
        shown = ranked[shares[ranked] >= _COMMON_SHARE][: plan.style.max_indicators]
        for at, y in enumerate(outcomes.Y.T, outcomes.Y.shape[1] > 1):
            if output := _level_means(codes, y, weights, n_levels, outcomes.folds):
                yield output._replace(b=at)
    yield from (_Output(Rule.INDICATOR, level, fill=shares[level]) for level in shown.tolist())


def _level_means(
    codes: IntArray, y: FloatArray, weights: FloatArray, n_levels: int, folds: IntArray
) -> _Output | None:
    """Each level's mean outcome, shrunk as a random effect. None if the levels do not differ.

    A training row gets the mean of the other folds, or the model would learn to trust its own
    outcome in it (Micci-Barreca 2001, with cross-fitting).
    """
    y = y - np.average(y, weights=weights)
    cells = folds * n_levels + codes
    mass, total = (
        np.bincount(cells, each, _INNER_FOLDS * n_levels).reshape(-1, n_levels)
        for each in (weights, weights * y)
    )
    level_mass, level_total = mass.sum(axis=0), total.sum(axis=0)
    # The one-way analysis of variance gives the two variances.
    n, n_seen = level_mass.sum(), np.count_nonzero(level_mass)
    between = level_total[level_mass > 0] ** 2 @ (1 / level_mass[level_mass > 0])
    noise = max(weights @ y**2 - between, 0) / max(n - n_seen, 1)
    signal = (between - (n_seen - 1) * noise) / (n - level_mass @ level_mass / n)
    if not signal > 0:
        return None
    prior = max(noise / signal, 0.01)
    training = ((level_total - total) / (level_mass - mass + prior)).ravel()[cells] * (weights > 0)
    if not (spread := np.sqrt(np.average(training**2, weights=weights))) > 1e-12:
        return None
    means = level_total / (level_mass + prior)
    return _Output(Rule.LEVEL_MEAN, means=means / spread, training=training / spread)


def _of_date(
    seconds: FloatArray, sample: IntArray, is_seen: BoolArray, outcomes: _Outcomes | None
) -> Iterator[_Output]:
    seen = seconds[is_seen]
    if not (span := np.ptp(seen)):
        return
    yield _Output(Rule.LINEAR, seen.mean(), 1 / seen.std())
    if outcomes is None or len(sample) < 10:
        return
    elapsed = (seconds[sample] - seen.mean()) / seen.std()
    for name, period in CYCLES.items():
        # Within one period, a cycle cannot be told from a trend.
        for harmonic in range(1, _HARMONICS[name] + 1) if span > 1.5 * period else ():
            angles = 2 * np.pi * harmonic * (seconds[sample] % period / period)
            waves = {harmonic: np.cos(angles), -harmonic: np.sin(angles)}
            columns = np.column_stack([elapsed, *waves.values()])
            if outcomes.follow(columns, sample, _CYCLE_LEVEL, trend=True):
                varied = ((b, wave) for b, wave in waves.items() if wave.std() > 1e-6)
                yield from (_Output(Rule.CYCLE, period, b, wave.mean()) for b, wave in varied)


def _weights(data: Dataset) -> FloatArray:
    if data.weights is None or not data.weights.any():
        return np.ones(len(data.X))
    weights: FloatArray = data.weights / data.weights[data.weights > 0].mean()
    return weights


def _class_indicators(y: AnyArray) -> FloatArray:
    if y.dtype != object and 0 <= y.min() <= y.max() <= 1:
        return y.astype(np.float64)[:, None]
    numbers: dict[object, int] = {label: at for at, label in enumerate(sorted(set(y.tolist())))}
    codes = np.fromiter(map(numbers.__getitem__, y.tolist()), np.int64, len(y))
    ranked = np.argsort(-np.bincount(codes), kind="stable")
    # The most frequent class follows from the others.
    shown = ranked[1 : _MAX_ENCODED_CLASSES + 1] if len(ranked) > 1 else ranked
    indicators: FloatArray = 1.0 * (codes[:, None] == shown)
    return indicators
