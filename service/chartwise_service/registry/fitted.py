"""A model's fitted arrays: all of them as JSON, or one of them in any format. Calls block."""

import numpy as np

from chartwise import InvalidInput, Model
from chartwise.errors import quoted
from chartwise.numerics.arrays import AnyArray, Outputs
from chartwise_service import codecs
from chartwise_service.codecs.media import NPY

# The last axis of each runs over the model's columns.
_BY_COLUMN = frozenset(
    {"X", "filled", "components", "loadings", "correlations", "means", "directions", "direction"}
    | {"center", "scale", "column_weights", "coefficients", "feature_scores", "p_values"}
)


def encode_fitted(model: Model, name: str | None, media_type: str) -> bytes:
    fitted = model.fitted()
    if name is not None and name not in fitted:
        raise InvalidInput(
            f"This version has no array {quoted([name])}; it has {quoted(fitted, len(fitted))}.",
            "unknown_array",
        )
    if media_type == codecs.JSON:
        return codecs.encode_json(fitted if name is None else {name: fitted[name]})
    tables = {key: array for key, array in fitted.items() if _can_be(array, media_type)}
    if name not in tables:
        raise codecs.NotAcceptable(
            f"A reply as {media_type} holds one array; set array to one of "
            f"{quoted(tables, len(tables))}, or accept {codecs.JSON}."
        )
    array = tables[name]
    table = {"X": array} if media_type == NPY else _labelled(model, name, array)
    return codecs.encode(table, media_type)


def _can_be(array: object, media_type: str) -> bool:
    if not isinstance(array, np.ndarray):
        return False
    return array.dtype != object if media_type == NPY else array.size > 0


def _labelled(model: Model, name: str, array: AnyArray) -> Outputs:
    """With the names of the model's columns. A pipeline's last step has other columns."""
    has_names = model.encoded_features and model.fit.keeps_columns and model.spec.kind != "pipeline"
    if not (has_names and name in _BY_COLUMN):
        return {name: array}
    if array.ndim == 2:
        return {"features": model.encoded_features, "X": array}
    return {"column": np.array(model.encoded_features, dtype=object), name: array}
