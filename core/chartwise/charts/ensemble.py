"""The ensemble: its members' answers, blended into one prediction for each row."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from chartwise.charts.family import Family, Link
from chartwise.charts.global_models import GlobalMember
from chartwise.charts.kernels.blend import blend
from chartwise.charts.kernels.layout import BERNOULLI, STATUS_NAMES
from chartwise.charts.spec import ChartSpec
from chartwise.charts.view import LiveView, View, members_of
from chartwise.data.dataset import Dataset
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs
from chartwise.numerics.threads import map_slices

N_SPREADS = 3


class Blend(msgspec.Struct, frozen=True):
    fitted: FloatArray
    """Each class's probability, or the standardised number. NaN abstains."""
    scores: FloatArray
    top: IntArray
    """Which score is highest."""
    leader: IntArray
    """The chart that the diagnostics describe."""
    status: IntArray
    diagnostics: Outputs
    results: AnyArray
    """The charts' own, by row, chart and score."""
    global_scores: Sequence[FloatArray]


class Blender:
    """Combines the members' results into one prediction for each row."""

    def __init__(
        self,
        weights: FloatArray,
        radius_limits: FloatArray,
        global_weights: Sequence[float],
        link: Link,
        family: Family,
        *,
        tuned: bool,
        abstain: bool = False,
    ) -> None:
        self._members, self._global_weights = np.stack([weights, radius_limits]), global_weights
        self._family, self._tuned, self._bound = family, tuned, family.bound if tuned else 1e150
        self._intercepts = np.zeros(family.width) + link.intercept
        self._rule = family.code, float(link.slope), float(self._bound), abstain
        self._n_fitted = 2 if family.code == BERNOULLI else family.width

    def __call__(self, results: AnyArray, global_scores: Sequence[FloatArray]) -> Blend:
        n_rows = len(results)
        scores = np.zeros((n_rows, len(self._intercepts)))
        for weight, own in zip(self._global_weights, global_scores, strict=True):
            scores += weight * own
        fitted, figures = np.empty((n_rows, self._n_fitted)), np.empty((2, n_rows))
        counts, flags = np.empty((6, n_rows), np.int64), np.empty((2, n_rows), np.bool_)
        rule = self._members, self._intercepts, self._rule
        blend(results, *rule, scores, fitted, figures, counts, flags)
        status = counts[2]
        diagnostics = {
            "status": STATUS_NAMES[status],
            "fallback": flags[0],
            "certificate": STATUS_NAMES[counts[3]],
            "dimension": counts[4],
            "iterations": counts[5],
            "effective_support": figures[1],
            "out_of_support": flags[1],
        }
        if self._tuned:
            diagnostics["fallback_share"] = figures[0]
        leader, top = counts[0], counts[1]
        return Blend(fitted, scores, top, leader, status, diagnostics, results, global_scores)

    def spreads(self, blended: Blend, bound: float = math.inf) -> FloatArray:
        """For each row's focus: the charts' standard error and noise, and the members' spread.

        Members do not disagree by what they say beyond the `bound`.
        """
        shares = self._members[0] / self._members[0].sum()
        of_top = blended.results[np.arange(len(blended.top)), :, blended.top]
        error, noise = (
            np.vecdot(of_top[name].clip(0, 1e100), shares) for name in ("standard_error", "noise")
        )
        charts = blended.results["score"].clip(-self._bound, self._bound).swapaxes(0, 1)
        members = np.column_stack(
            [self._family.focus(each, blended.top) for each in (*charts, *blended.global_scores)]
        ).clip(-bound, bound)
        weights = np.r_[self._members[0], self._global_weights]
        variance = np.vecdot((members - np.vecdot(members, weights)[:, None]) ** 2, weights)
        return np.column_stack([error, noise, np.sqrt(variance)])


class Ensemble:
    """Members that are ready to answer. `data` holds the training rows, with encoded outcomes."""

    def __init__(
        self,
        views: Sequence[View],
        global_members: Sequence[GlobalMember],
        link: Link,
        data: Dataset,
        family: Family,
        spec: ChartSpec,
    ) -> None:
        self.views = [LiveView(view, data, family, spec) for view in views]
        self.global_members, self.link, self.family = global_members, link, family
        members = [member for _, member in members_of(views)]
        self.blender = Blender(
            np.array([member.weight for member in members]),
            np.array([member.radius_limit for member in members]),
            [member.weight for member in global_members],
            link,
            family,
            tuned=spec.is_tuned,
            abstain=spec.fallback == "abstain",
        )
        self.row_cost = math.fsum(live.atlas.row_cost(live.plan) for live in self.views)
        self.row_cost += math.fsum(member.row_cost for member in global_members)

    def __call__(self, X: FloatArray, first_row: int = 0, detailed: bool = False) -> Blend:
        """Messages number the rows from `first_row`."""
        if len(self.views) == 1:
            results = self.views[0].fit(X, first_row, detailed)
        else:
            # numpy joins records field by field, which takes longer than a chart does.
            parts = [live.fit(X, first_row, detailed) for live in self.views]
            joined = np.concatenate([part.view(np.uint8) for part in parts], axis=1)
            results = joined.view(parts[0].dtype)
        normalised = self.family.normalised
        return self.blender(results, [normalised(each.scores(X)) for each in self.global_members])

    def fitted(self, X: FloatArray) -> FloatArray:
        parts = map_slices(lambda rows: self(X[rows], rows.start).fitted, len(X), self.row_cost)
        return np.concatenate(parts)
