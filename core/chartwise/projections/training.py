"""What a projection remembers of its training rows, for `fitted` and for plots."""

import msgspec
import numpy as np

from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, Outputs, check_array
from chartwise.projections.checks import check_indices
from chartwise.projections.scaling import Moments

MAX_SAMPLED_ROWS = 5_000
MAX_CORRELATED_SCORES = 10
_GAP_MAP_SIDE = 200
_BLOCK_CELLS = 2**20


class Training(msgspec.Struct, frozen=True, eq=False):
    scores: FloatArray | None
    """Of every training row, unless `rows` stands in. Read them as `Projection.training_scores`."""
    correlations: FloatArray
    """Of the leading scores (rows) with each column. NaN where either is constant."""
    sample_rows: IntArray
    sample_y: FloatArray | None = None
    """The sampled rows' outcomes: numbers, or indices into `labels`."""
    labels: tuple[str | bool, ...] | None = None
    gap_map: FloatArray | None = None
    """The share of gaps in each tile of an even grid over the table."""
    rows: FloatArray | None = None
    """A long table that keeps all its components. Its scores would take as much room, and take
    longer than the rest of the fit, so they wait until someone asks for them."""

    @property
    def n_rows(self) -> int:
        stored = self.rows if self.scores is None else self.scores
        return 0 if stored is None else len(stored)

    @classmethod
    def record(
        cls,
        scores: FloatArray,
        correlations: FloatArray,
        y: AnyArray | None,
        seed: int,
        gap_map: FloatArray | None = None,
    ) -> "Training":
        rows = sample_rows(len(scores), seed)
        if y is None or y.dtype == np.float64:
            return cls(scores, correlations, rows, None if y is None else y[rows], None, gap_map)
        labels, codes = np.unique(y[rows], return_inverse=True)
        named = tuple(str(label) if y.dtype == object else label for label in labels.tolist())
        return cls(scores, correlations, rows, codes.astype(np.float64), named, gap_map)

    def outputs(self) -> Outputs:
        y: AnyArray | None = self.sample_y
        if y is not None and self.labels is not None:
            y = np.array(self.labels, dtype=object)[y.astype(np.int64)]
        outputs = {
            "correlations": self.correlations,
            "sample_rows": self.sample_rows,
            "sample_y": y,
        }
        return outputs if self.gap_map is None else outputs | {"gap_map": self.gap_map}

    def validate(self, n_scores: int, n_features: int, *, gaps: bool) -> None:
        if self.rows is None and self.scores is not None:
            check_array("scores", self.scores, (None, n_scores), gaps=gaps)
        elif self.scores is None and self.rows is not None:
            check_array("rows", self.rows, (None, n_features))
        else:
            raise ValueError("the training record must hold either scores or rows")
        check_array("correlations", self.correlations, (None, n_features), gaps=True)
        check_indices("sample_rows", self.sample_rows, self.n_rows)
        if not (len(self.sample_rows) and 1 <= len(self.correlations) <= n_scores):
            raise ValueError("the training sample and correlations must not be empty")
        if self.sample_y is not None:
            check_array("sample_y", self.sample_y, self.sample_rows.shape)
        if self.labels is not None and (
            self.sample_y is None or not np.isin(self.sample_y, range(len(self.labels))).all()
        ):
            raise ValueError("sample_y must index labels")
        if (self.gap_map is not None) != gaps:
            raise ValueError("gap_map belongs to the kinds that take gaps, and only them")
        if self.gap_map is not None:
            check_array("gap_map", self.gap_map, (None, None))


def sample_rows(n_rows: int, seed: int, most: int = MAX_SAMPLED_ROWS) -> IntArray:
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, most, False))


def correlate(scores: FloatArray, Y: FloatArray, moments: Moments) -> FloatArray:
    """Pearson correlations of the leading scores with each column, over its observed cells."""
    T = scores[:, :MAX_CORRELATED_SCORES]
    T = np.nan_to_num(T - np.nanmean(T, axis=0))
    T /= np.maximum(np.abs(T).max(axis=0), np.finfo(np.float64).tiny)
    powers = np.hstack([T, T * T])
    products = np.zeros((T.shape[1], Y.shape[1]))
    sums = np.repeat(powers.sum(axis=0)[:, None], Y.shape[1], axis=1)
    step = max(_BLOCK_CELLS // Y.shape[1], 1)
    for start in range(0, len(Y), step):
        rows = slice(start, start + step)
        block = Y[rows] - moments.mean
        if (gaps := np.isnan(block)).any():
            np.putmask(block, gaps, 0.0)
            sums -= powers[rows].T @ gaps.astype(np.float64)
        products += T[rows].T @ block
    total, squares = np.split(sums, 2)
    spread = np.maximum(squares - total**2 / np.maximum(moments.count, 1), 0)
    return as_correlations(
        products, np.sqrt(spread * np.maximum(moments.count - 1, 0)) * moments.deviation
    )


def as_correlations(products: FloatArray, norms: FloatArray) -> FloatArray:
    ratios: FloatArray = np.full(products.shape, np.nan)
    np.divide(products, norms, out=ratios, where=norms > 0)
    return np.clip(ratios, -1, 1, out=ratios)


def map_gaps(X: FloatArray) -> FloatArray:
    shares: AnyArray = np.isnan(X)
    for length in X.shape:
        edges = np.linspace(0, length, min(length, _GAP_MAP_SIDE) + 1).astype(np.int64)
        shares = np.add.reduceat(shares, edges[:-1], dtype=np.float32).T / np.diff(edges)
    return np.ascontiguousarray(shares)
