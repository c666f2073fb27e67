"""Named arrays into the bytes of a reply."""

import numpy as np

from chartwise.numerics.arrays import AnyArray, Outputs
from chartwise_service.codecs.csv_out import write_csv
from chartwise_service.codecs.errors import NotAcceptable
from chartwise_service.codecs.json import encode_json
from chartwise_service.codecs.media import CSV, JSON, NPY
from chartwise_service.codecs.npy import write_npy

_MAIN_ARRAYS = ("X", "probabilities", "prediction", "scores", "distances", "coordinates")
_COLUMN_STEMS = {
    "X": "x",
    "probabilities": "probability_",
    "scores": "score_",
    "distances": "distance_",
    "coordinates": "coordinate_",
}


def encode(outputs: Outputs, media_type: str) -> bytes:
    """Encode a reply in a format that `choose_format` chose."""
    if media_type == JSON:
        return encode_json(outputs)
    arrays = flatten(outputs)
    main = next((arrays[name] for name in _MAIN_ARRAYS if name in arrays), None)
    if not arrays or (main is None and media_type == NPY):
        raise NotAcceptable(f"This reply is not a table; accept {JSON}.")
    if main is not None and media_type == NPY:
        return write_npy(main)

    names = [column for name in arrays for column in _column_names(name, arrays[name], outputs)]
    if media_type == CSV:
        return write_csv(names, list(arrays.values()))

    from chartwise_service.codecs.arrow_out import write_arrow

    about = {
        name: encode_json(value)
        for name, value in outputs.items()
        if name not in arrays and name != "features" and not isinstance(value, dict)
    }
    return write_arrow(names, list(arrays.values()), about)


def flatten(outputs: Outputs) -> dict[str, AnyArray]:
    """The arrays that have one entry per row, by name, with `ids` first.

    Diagnostics keep their own names. Members of any other dict get its name as a prefix.

    >>> one = np.ones(1)
    >>> list(flatten({"version": 1, "diagnostics": {"q": one}, "interval": {"lower": one}}))
    ['q', 'interval_lower']
    """
    arrays: dict[str, AnyArray] = {}
    if outputs.get("ids") is not None:
        arrays["ids"] = np.asarray(outputs["ids"], dtype=object)
    for name, value in outputs.items():
        if type(value) is np.ndarray:
            arrays.setdefault(name, value)
        elif name == "diagnostics":
            arrays |= value
        elif type(value) is dict:
            arrays |= {f"{name}_{inner}": array for inner, array in flatten(value).items()}
    return arrays


def _column_names(name: str, array: AnyArray, outputs: Outputs) -> list[str]:
    if array.ndim == 1:
        return ["id" if name == "ids" else name]
    if name == "X" and outputs.get("features"):
        return list(outputs["features"])
    stem = _COLUMN_STEMS.get(name, f"{name}_")
    if name == "probabilities" and "classes" in outputs:
        labels = outputs["classes"]
        return [stem + (str(c).lower() if isinstance(c, bool) else str(c)) for c in labels]
    return [f"{stem}{index}" for index in range(array[0].size)]
