"""The simplex surface on its own: distances along it, and unfolding."""

import numpy as np

from chartwise.charts.atlas import Atlas, Chart
from chartwise.charts.family import Bernoulli
from chartwise.charts.kernels import layout
from chartwise.charts.kernels.surface import pairwise_distances
from chartwise.charts.spec import ChartSpec
from chartwise.data.conversion import as_table
from chartwise.data.schema import complete_numbers
from chartwise.data.table import LARGEST_CELL
from chartwise.errors import InvalidInput
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise.numerics.arrays import FloatArray, Outputs
from chartwise.preprocessing.geometry import Geometry

_SIMPLEX = Geometry("simplex")
_PUBLISHED = ChartSpec(geometry="simplex", directions="pls", support_size=1, dimension=0, ridge=0)


def surface_distances(X: FloatArray, limits: Limits = DEFAULT_LIMITS) -> Outputs:
    """`distances` between all pairs of rows, along the surface of the max-normalised simplex."""
    rows = _on_surface(X, limits)
    limits.check_shape("The result", len(rows), len(rows))
    distances = np.empty((len(rows), len(rows)))
    pairwise_distances(rows, rows.argmax(axis=1), distances)
    return {"distances": distances}


def unfold(
    X: FloatArray,
    query: FloatArray,
    limits: Limits = DEFAULT_LIMITS,
    *,
    spec: ChartSpec = _PUBLISHED,
) -> Outputs:
    """Rotate the rows into the query's face, if that keeps every distance among them.

    Returns `certified`, the `certificate`, and the rows' `coordinates` or None. Ties are
    treated as a model of `spec` treats them.
    """
    rows = _on_surface(X, limits)
    point = _SIMPLEX.prepare(_checked_query(query, rows.shape[1])[None])
    atlas = Atlas(rows, np.zeros(len(rows)), None, Bernoulli(), spec, on_surface=True)
    result = atlas.fit(atlas.plan([Chart("pls", len(rows), 0, 0.0)]), point)
    certificate = int(result["certificate"].item())
    certified = certificate < layout.FIRST_FALLBACK
    if certified:
        home, faces = point.argmax(), rows.argmax(axis=1)
        moved = np.flatnonzero(faces != home)
        rows[moved, faces[moved]] = 2 - rows[moved, home]
        rows[moved, home] = 1
    return {
        "certified": certified,
        "certificate": layout.STATUSES[certificate],
        "coordinates": rows if certified else None,
    }


def _on_surface(X: FloatArray, limits: Limits) -> FloatArray:
    table = as_table(X, limits=limits)
    return _SIMPLEX.prepare(complete_numbers(table, "the surface needs a number in every cell"))


def _checked_query(query: FloatArray, n_columns: int) -> FloatArray:
    wanted = f"query must be a flat list of {n_columns} numbers, one for each column of X."
    try:
        point = np.array(query, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput(wanted) from None
    if point.shape != (n_columns,):
        raise InvalidInput(wanted, "wrong_column_count")
    if not (point.min() >= 0 and 0 < point.max() <= LARGEST_CELL):
        raise InvalidInput(
            f"query must hold numbers from 0 to {LARGEST_CELL:g}, with a positive total.",
            "invalid_composition",
        )
    return point
