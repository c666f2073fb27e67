"""Explaining a linear rule: what each column gives a row's score, against an average row."""

from typing import NamedTuple

import numpy as np

from chartwise.data.schema import Schema
from chartwise.numerics.arrays import FloatArray, Outputs
from chartwise.preprocessing.encoder import Encoder, Rule
from chartwise.preprocessing.geometry import Geometry, proportions
from chartwise.supervised.rules import LinearRule

_EXPLAINED_COLUMNS = 5


class Contributions(NamedTuple):
    """For each row, and each column that a fit takes. `Explainer` turns them into a reply."""

    effects: FloatArray
    """A row's add up to its score less that of the rule's centre."""
    slopes: FloatArray
    """Per unit of the column, before the geometry. A part's unit is the row's total."""

    @classmethod
    def of(
        cls, rule: LinearRule, slopes: FloatArray, X: FloatArray, geometry: Geometry | None = None
    ) -> "Contributions":
        """`slopes` are the explained score's on the prepared columns, for all rows or each."""
        geometry = geometry or Geometry("euclidean")
        Z = geometry.prepare(X)
        deviations, slopes = Z - rule.center, np.broadcast_to(slopes, Z.shape).copy()
        parts = np.s_[:, : Z.shape[1] - geometry.n_covariates]
        if geometry.name == "aitchison":
            # Centred log-ratios all move with the row's geometric mean, even those of absent parts.
            # Measuring from the median part takes that out, and leaves the sum as it is.
            medians = np.median(deviations[parts], axis=1, keepdims=True)
            deviations[parts] -= np.where(X[parts].all(axis=1, keepdims=True), 0.0, medians)
            slopes[parts] -= slopes[parts].mean(axis=1, keepdims=True)
        effects = slopes * deviations
        if geometry.name == "aitchison":
            shares = proportions(X[parts])
            slopes[parts] /= shares + geometry.pseudocount
            slopes[parts] -= np.vecdot(slopes[parts], shares)[:, None]
        elif geometry.name == "hellinger":
            # A root has no finite slope at 0.
            roots, dilution = (
                np.where(Z[parts], Z[parts], np.nan),
                np.vecdot(slopes[parts], Z[parts]),
            )
            slopes[parts] = (slopes[parts] / roots - dilution[:, None]) / 2
        if geometry.covariates is not None:
            slopes[:, -geometry.n_covariates :] *= geometry.covariates.inverse_scale
        return cls(effects, slopes)


class Explainer:
    """Gathers a fit's contributions by the user's columns, and keeps each row's largest.

    The fit's first `n_components` columns are a projection's scores, which stand for themselves.
    """

    def __init__(self, schema: Schema, encoder: Encoder | None, n_components: int) -> None:
        sources = np.arange(schema.count) if encoder is None else encoder.sources
        rules = np.full(len(sources), Rule.LINEAR) if encoder is None else encoder.rules
        scales = np.ones(len(sources)) if encoder is None else encoder.parameters[:, 1]
        scales = np.where(schema.is_numeric[sources] & (rules == Rule.LINEAR), scales, np.nan)
        # Only a composition's covariates pass a projection by.
        first = (len(schema.positions("part")) or len(sources)) if n_components else 0
        flags = first + np.flatnonzero(rules[first:] == Rule.MISSING)
        names = [f"component_{at}" for at in range(n_components)]
        names += schema.names or range(schema.count)  # type: ignore[arg-type]
        owners = np.r_[np.arange(n_components), n_components + sources[first:]]

        self._order = np.argsort(owners, kind="stable")
        present, self._starts = np.unique(owners[self._order], return_index=True)
        self._names = np.array([*(names[at] for at in present.tolist()), None], dtype=object)
        # A number comes before whatever is derived from it.
        self._numbers = self._order[self._starts]
        self._scales = np.r_[np.ones(n_components), scales[first:]][self._numbers]
        self._flags = np.full(len(present), -1)
        self._flags[present.searchsorted(n_components + sources[flags])] = flags

    def __call__(self, contributions: Contributions, encoded: FloatArray) -> Outputs:
        effects = contributions.effects.take(self._order, axis=1)
        if len(self._starts) < len(self._order):
            effects = np.add.reduceat(effects, self._starts, axis=1)
        sizes, rows = np.abs(effects), np.arange(len(effects))[:, None]
        columns = np.empty((len(rows), min(_EXPLAINED_COLUMNS, sizes.shape[1])), np.int64)
        for rank in range(columns.shape[1]):
            columns[:, rank] = sizes.argmax(axis=1)
            sizes[rows[:, 0], columns[:, rank]] = -1
        effects, flags = effects[rows, columns] + 0.0, self._flags[columns]
        slopes = contributions.slopes[rows, self._numbers[columns]] * self._scales[columns]
        slopes[(flags >= 0) & (encoded[rows, flags] == 1)] = np.nan
        return {
            "columns": self._names[np.where(effects == 0, -1, columns)],
            "effects": effects,
            "slopes": np.where(effects == 0, 0.0, slopes + 0.0),
        }
