"""Questions about the simplex surface, which need no model."""

from functools import partial

import numpy as np

from chartwise import InvalidInput, Limits, charts
from chartwise.data.schema import complete_numbers
from chartwise.data.table import Table
from chartwise.numerics.arrays import FloatArray, Outputs
from chartwise_service.codecs import Decoded, forms
from chartwise_service.infrastructure.executor import Work


def distances(request: Decoded[forms.DistancesForm], limits: Limits) -> Work[Outputs]:
    X = _complete_rows(request.table, limits)
    return _cost(X), partial(charts.surface_distances, X)


def unfold(request: Decoded[forms.UnfoldForm], limits: Limits) -> Work[Outputs]:
    X = _complete_rows(request.table, limits)
    query = np.array(request.fields.query, dtype=np.float64)
    return _cost(X), partial(charts.unfold, X, query)


def _complete_rows(table: Table | None, limits: Limits) -> FloatArray:
    assert table is not None
    if table.absent is not None:
        raise InvalidInput("Every row of X must name the same columns.", "missing_column")
    limits.check_shape("The table of pairs of rows", len(table.values), len(table.values))
    return complete_numbers(table, "a composition needs a number in every cell")


def _cost(X: FloatArray) -> float:
    return 0.02 * len(X) * X.size
