"""Members that are fitted to the whole table: boosted trees, a forest and a linear model.

Boosting follows sharp rules, a forest is steady among few rows and outliers, and a linear model
pools evidence that is too thin for any neighbourhood. Each is fitted along a path, of rounds
or ridges, whose every stop is a candidate for the stack. The chosen stops average into one model.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
import numpy as np

from chartwise.charts.family import Family, Gaussian
from chartwise.charts.grid import geometries
from chartwise.charts.metric import screen_columns
from chartwise.charts.spec import ChartSpec, GlobalName
from chartwise.charts.trees import Trees
from chartwise.charts.view import Coordinates, learn_geometry
from chartwise.data.dataset import Dataset
from chartwise.errors import UnsupportedOperation, message
from chartwise.numerics.arrays import FloatArray, Outputs
from chartwise.preprocessing.geometry import COMPOSITIONAL, GeometryName
from chartwise.supervised.design import Design, standard_units
from chartwise.supervised.linear import solve_linear
from chartwise.supervised.logistic import Preconditioner, solve_logistic
from chartwise.supervised.rules import LinearRule

_FEW_COLUMNS, _MANY_COLUMNS, _MAX_COLUMNS = 40, 100, 500
_WIDE_ROUNDS, _WIDE_STEP = 160, 1.6
"""On a wide table a round is dear, so the rounds are fewer and their steps longer."""
_FOLD_CELLS = 2_000_000
_MIN_FOLD_ROWS = 4000
_PATIENCE = 2
_MIN_GAIN = 0.002
"""Of the held-out loss, for a stop to count as progress."""
_RIDGES = (1000.0, 100.0, 10.0, 1.0, 0.1, 0.01, 1e-3, 1e-5)
_LOGISTIC_TOLERANCE = 0.05
_ROUNDS = (10, 20, 35, 60, 100, 160, 250, 400, 640, 1000)
_MAX_TREES, _DEPTH = 4000, 6
_FOREST_TREES, _FOREST_DEPTH, _FOREST_LEAVES = 80, 16, 256
_FOREST_MAX_SCORES = 16
"""Each leaf holds every score, so a forest of more classes has fewer leaves."""
_FOREST_MAX_ROWS = 3000
"""Beyond this, boosting is steady too, and a forest is left out unless it is asked for."""
_LEAF_PRIOR_ROWS = 0.1
_TREE_OPTIONS: dict[GlobalName, dict[str, Any]] = {
    "trees": {
        "num_leaves": 12,
        "learning_rate": 0.065,
        "feature_fraction_bynode": 0.4,
        "min_data_in_leaf": 2,
        "lambda_l2": 1.0,
    },
    "random_trees": {
        "num_leaves": 16,
        "learning_rate": 0.08,
        "extra_trees": True,
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
        "min_data_in_leaf": 4,
        "lambda_l2": 2.0,
    },
}


class GlobalMember(Coordinates, frozen=True, eq=False, kw_only=True):
    name: GlobalName
    model: Trees | LinearRule
    weight: Annotated[float, msgspec.Meta(gt=0, le=1)]

    def scores(self, X: FloatArray) -> FloatArray:
        return self.model(self.coordinates(X))

    @property
    def row_cost(self) -> float:
        """Rough microseconds."""
        if isinstance(self.model, Trees):
            return 0.0017 * self.model.depth * len(self.model.roots)
        return 0.002 * self.model.slopes.size

    def summary(self) -> Outputs:
        described = {"model": self.name, "geometry": self.geometry.name, "weight": self.weight}
        return described | (
            {"trees": len(self.model.roots)} if isinstance(self.model, Trees) else {}
        )

    def validate_model(self, n_features: int, family: Family) -> None:
        n_columns = n_features if self.metric is None else len(self.metric.columns)
        if self.metric is not None and self.metric.mixing is not None:
            raise ValueError("a global member's metric only selects columns")
        self.model.validate(n_columns, family.width)


class GlobalSpace(NamedTuple):
    name: GlobalName
    geometry: GeometryName

    def layout(self, n_rows: int) -> tuple[GeometryName, int]:
        """Its geometry and the most columns that it sees. Models that agree share their tables."""
        # Trees on a short table can use only a few columns, and would spend their time on the rest.
        n_columns = _MAX_COLUMNS if self.name == "linear" else max(n_rows // 4, _MANY_COLUMNS)
        return self.geometry, min(n_columns, _MAX_COLUMNS)


def global_spaces(spec: ChartSpec, n_rows: int) -> list[GlobalSpace]:
    names = spec.global_models
    if names is None:
        is_open = all(o is None for o in (spec.support_size, spec.dimension, spec.metric))
        names = get_args(GlobalName) if is_open else ()
        names = tuple(name for name in names if name != "forest" or n_rows <= _FOREST_MAX_ROWS)
    if set(names) & set(_TREE_OPTIONS):
        # The trees are grown last, which is too late to learn that they cannot be.
        _lightgbm()
    spaces = []
    for name in dict.fromkeys(names):
        geometry: GeometryName = "aitchison" if name == "linear" else "hellinger"
        is_relative = all(each in COMPOSITIONAL for each in geometries(spec))
        spaces.append(GlobalSpace(name, geometry if is_relative else "standardized"))
    return spaces


@dataclass(frozen=True)
class Table:
    """Training rows as a global model sees them."""

    view: Coordinates
    Z: FloatArray
    y: FloatArray
    weights: FloatArray
    """Their mean is 1."""

    @classmethod
    def of(
        cls,
        geometry: GeometryName,
        max_columns: int,
        data: Dataset,
        family: Family,
        spec: ChartSpec,
        *,
        sampled: bool,
    ) -> "Table":
        """All folds' tables are held at once, so those are `sampled`."""
        assert data.y is not None
        weights = data.row_weights
        max_rows = max(_FOLD_CELLS // min(data.X.shape[1], _MAX_COLUMNS), _MIN_FOLD_ROWS)
        max_rows = max_rows if sampled else len(weights)
        rows, rates = family.sample(data.y, weights, max_rows, spec.seed)
        y, weights = data.y[rows], weights[rows] * rates
        # These models find each column's scale themselves, so only a weight of 0 matters.
        learned = learn_geometry(geometry, data, float(spec.covariate_weight not in (0, (0,))))
        Z = learned.prepare(data.X if len(rows) == len(data.X) else data.X[rows])
        metric = screen_columns(Z, y, weights, family, max_columns)
        Z = metric.apply(Z) if metric else Z
        return cls(Coordinates(learned, metric), Z, y, weights / weights.mean())


class Path:
    """Fits of rising flexibility. A subclass holds whatever the next one starts from."""

    def __init__(self, name: GlobalName, table: Table, family: Family) -> None:
        self._name, self._table, self._family = name, table, family

    def walk(self, queries: FloatArray) -> Iterator[FloatArray]:
        """Go from stop to stop, and give the scores of these prepared rows at each."""
        raise NotImplementedError

    def finish(self) -> "Stops":
        raise NotImplementedError


@dataclass(frozen=True)
class Stops:
    """The fits along a path."""

    name: GlobalName
    view: Coordinates
    models: Trees | list[LinearRule]
    rounds: Sequence[int] = ()
    """For trees, those that each stop added."""

    def member(self, weights: FloatArray) -> GlobalMember:
        """The average of the first stops, with these weights."""
        weights = np.trim_zeros(weights, "b")
        shares = weights / weights.sum()
        model: Trees | LinearRule
        if isinstance(self.models, Trees):
            later = shares[::-1].cumsum()[::-1]
            model = self.models.weighted(np.repeat(later, self.rounds[: len(later)]))
        else:
            rules = self.models[: len(shares)]
            slopes = np.average([rule.slopes for rule in rules], axis=0, weights=shares)
            model = LinearRule(rules[0].center, slopes, shares @ [rule.offsets for rule in rules])
        view, weight = self.view, min(float(weights.sum()), 1.0)
        return GlobalMember(view.geometry, view.metric, name=self.name, model=model, weight=weight)


class _Boosting(Path):
    def __init__(self, name: GlobalName, table: Table, family: Family, seed: int, n_rows: int):
        super().__init__(name, table, family)
        lightgbm = _lightgbm()
        options = _boosting_options(name, family, n_rows, table.Z.shape[1], seed)
        # A random split never parts a column's two highest bins, so a weightless row adds one.
        Z, y = np.vstack([table.Z, table.Z.max(axis=0) + 1]), np.r_[table.y, table.y[0]]
        rows = lightgbm.Dataset(Z, y, weight=np.r_[table.weights, 0], params=options)
        self._booster = lightgbm.Booster(options, rows)
        self._rounds: list[int] = []
        is_wide = _is_wide(n_rows, table.Z.shape[1])
        self._max_rounds = min(_MAX_TREES // family.width, _WIDE_ROUNDS if is_wide else _ROUNDS[-1])

    def walk(self, queries: FloatArray) -> Iterator[FloatArray]:
        booster, width = self._booster, self._family.width
        scores, done = np.zeros((len(queries), width)), 0
        for stop in _ROUNDS:
            if done and stop > self._max_rounds:
                return
            first = booster.num_trees() // width
            for _ in range(done, stop):
                booster.update()
            # A round that finds no split adds no tree.
            self._rounds.append(booster.num_trees() // width - first)
            if len(queries) and self._rounds[-1]:
                added = booster.predict(queries, first, raw_score=True, num_threads=1)
                scores = scores + np.asarray(added).reshape(scores.shape)
            done = stop
            yield scores

    def finish(self) -> Stops:
        trees = Trees.parse(self._booster.model_to_string(), self._family.width, _DEPTH)
        return Stops(self._name, self._table.view, trees, self._rounds)


def _lightgbm() -> ModuleType:
    """Imported on first need, since no stored model needs it."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise UnsupportedOperation(
            message(
                "Boosted trees need LightGBM, which did not load ({}). Install it and its OpenMP "
                "library (libgomp1 on Debian, libomp on macOS), or fit without trees by setting "
                "`global_models` to ['linear'].",
                error,
            ),
            "missing_library",
        ) from error
    return lightgbm


def _is_wide(n_rows: int, n_columns: int) -> bool:
    return n_columns >= max(_MANY_COLUMNS, n_rows / 10)


def _boosting_options(
    name: GlobalName, family: Family, n_rows: int, n_columns: int, seed: int
) -> dict[str, Any]:
    """Trees and steps grow with the table. Many classes take longer steps too."""
    own, size = _TREE_OPTIONS[name], max(n_rows / 4000, 1)
    rate = own["learning_rate"] * size**0.2 * math.sqrt(max(family.width / 4, 1))
    rate *= _WIDE_STEP if _is_wide(n_rows, n_columns) else 1
    return own | {
        "objective": family.objective,
        "num_class": family.width,
        "num_leaves": min(round(own["num_leaves"] * size**0.4), 4 + n_rows // 40, 2**_DEPTH),
        "learning_rate": min(rate, 0.3),
        "max_depth": _DEPTH,
        # On a short, wide table, the time goes into scanning each column's bins.
        "feature_fraction": min(math.sqrt(_FEW_COLUMNS / n_columns), 1.0),
        "max_bin": min(max(n_rows // 6, 15), 255),
        "min_data_in_bin": 1,
        "use_missing": False,
        "feature_pre_filter": False,
        "metric": "none",
        "seed": seed % 2**31,
        # Tuning has its own threads, and this way their number changes no answer.
        "num_threads": 1,
        "deterministic": True,
        "force_row_wise" if n_columns <= _FEW_COLUMNS else "force_col_wise": True,
        "verbosity": -1,
    }


class _Forest(Path):
    """Extremely randomised trees, averaged as scores. Its path has a single stop."""

    def __init__(self, name: GlobalName, table: Table, family: Family, seed: int) -> None:
        from sklearn.ensemble import ExtraTreesRegressor

        super().__init__(name, table, family)
        Y, n_columns = family.targets(table.y), table.Z.shape[1]
        share = 0.7 if isinstance(family, Gaussian) else 0.4
        forest = ExtraTreesRegressor(
            _FOREST_TREES,
            max_features=share * min(math.sqrt(_FEW_COLUMNS / n_columns), 1.0),
            max_leaf_nodes=max(
                _FOREST_LEAVES * _FOREST_MAX_SCORES // max(Y.shape[1], _FOREST_MAX_SCORES), 2
            ),
            max_depth=_FOREST_DEPTH,
            random_state=seed,
        ).fit(table.Z.clip(-1e30, 1e30), Y if family.width > 1 else Y[:, 0], table.weights)
        grown = [each.tree_ for each in forest.estimators_]
        # Without a prior, a pure leaf's class would be certain.
        prior = 0 if isinstance(family, Gaussian) else _LEAF_PRIOR_ROWS
        overall, values = np.average(Y, axis=0, weights=table.weights), []
        for tree in grown:
            mass = tree.weighted_n_node_samples[:, None]
            means = tree.value[:, :, 0] + (overall - tree.value[:, :, 0]) * prior / (mass + prior)
            values.append(family.scores_of(means))
        self._trees = Trees.of_forest(grown, values)

    def walk(self, queries: FloatArray) -> Iterator[FloatArray]:
        yield self._trees(queries)

    def finish(self) -> Stops:
        return Stops(self._name, self._table.view, self._trees, [_FOREST_TREES])


class _Ridges(Path):
    def __init__(self, name: GlobalName, table: Table, family: Family) -> None:
        super().__init__(name, table, family)
        self._rules: list[LinearRule] = []

    def walk(self, queries: FloatArray) -> Iterator[FloatArray]:
        for rule in self._fits():
            self._rules.append(rule)
            yield rule(queries)

    def finish(self) -> Stops:
        return Stops(self._name, self._table.view, self._rules)

    def _fits(self) -> Iterator[LinearRule]:
        Z, y, weights = self._table.Z, self._table.y, self._table.weights
        # A composition's prepared parts have no units, and scaling them would magnify rare ones.
        is_relative = self._table.view.geometry.is_compositional
        units = None if is_relative else standard_units(Z, weights, False)
        if isinstance(self._family, Gaussian):
            yield from (solve_linear(Z, y, weights, ridge, units) for ridge in _RIDGES)
            return
        targets = self._family.targets(y)
        targets = np.c_[1 - targets, targets] if self._family.width == 1 else targets
        # A class that a fold lacks would have no finite intercept.
        targets = (targets + 1e-6) / (1 + 1e-6 * targets.shape[1])
        design, fitted = Design.of(Z, weights, units), None
        preconditioner = Preconditioner(design)
        for ridge in _RIDGES[:-2]:
            fitted, _ = solve_logistic(
                design, targets, ridge, fitted, _LOGISTIC_TOLERANCE, preconditioner
            )
            yield design.rule(fitted)


def setting(name: GlobalName, stop: int) -> tuple[str, float]:
    """What varies along a path, and its value at this stop."""
    if name == "forest":
        return "trees", _FOREST_TREES
    return ("ridge", _RIDGES[stop]) if name == "linear" else ("rounds", _ROUNDS[stop])


def _path(name: GlobalName, table: Table, family: Family, seed: int, n_rows: int) -> Path:
    if name == "linear":
        return _Ridges(name, table, family)
    if name == "forest":
        return _Forest(name, table, family, seed)
    return _Boosting(name, table, family, seed, n_rows)


def score_path(
    name: GlobalName,
    folds: Sequence[tuple[Table, FloatArray]],
    targets: FloatArray,
    weights: FloatArray,
    family: Family,
    seed: int,
    n_rows: int,
) -> tuple[FloatArray, list[Stops]]:
    """Each stop's scores of all held-out rows, and each fold's fits.

    The folds go in step, and end together when their loss has stopped falling. If each ended at its
    own best, its held-out rows would have chosen the fit that they judge.
    """
    paths = [_path(name, table, family, seed, n_rows) for table, _ in folds]
    walks = [path.walk(queries) for path, (_, queries) in zip(paths, folds, strict=True)]
    scores, best, best_loss = [], 0, math.inf
    for stop, parts in enumerate(zip(*walks, strict=True)):
        scores.append(family.normalised(np.concatenate(parts)))
        loss = float(weights @ family.losses(scores[-1], targets))
        if loss < (1 - _MIN_GAIN) * best_loss:
            best, best_loss = stop, loss
        if stop - best >= _PATIENCE:
            break
    return np.stack(scores), [path.finish() for path in paths]


def fit_global(
    space: GlobalSpace, weights: FloatArray, data: Dataset, family: Family, spec: ChartSpec
) -> GlobalMember:
    """On all the training rows, with these weights on the stops."""
    table = Table.of(*space.layout(len(data.X)), data, family, spec, sampled=False)
    path = _path(space.name, table, family, spec.seed, len(data.X))
    for _ in zip(np.trim_zeros(weights, "b"), path.walk(table.Z[:0]), strict=False):
        pass
    return path.finish().member(weights)
