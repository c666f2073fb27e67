import numpy as np
import pytest

from chartwise import InvalidInput
from chartwise.kinds.registry import as_spec


@pytest.mark.parametrize(
    ("spec", "choices"),
    [
        ({"kind": "chart", "geometry": "compositonal"}, "It takes .*'compositional'"),
        ({"kind": "chart", "directions": ["pls", "PCA"]}, "It takes 'pca', 'pls'"),
        ({"kind": "chart", "suport_size": 3}, "The options are .*'support_size'"),
        ({"kind": "pca", "select": "loocv"}, "an object whose method is one of 'loocv'"),
        ({"kind": "pca", "select": {}}, "an object whose method is one of 'loocv'"),
        ({"kind": "pca", "select": {"method": "north", "n": 3}}, "options are 'effective_n'"),
        ({"kind": "pipeline", "steps": [{"kind": "pc"}]}, "whose kind is one of .*'pca'"),
        ({"kind": "pipeline", "steps": [{"kind": "pca", "geometry": 1}]}, "takes .*'hellinger'"),
        ({"kind": "dineof", "reference_cells": [[0, "a"]]}, r"reference_cells.0..1.`.$"),
        ({"kind": "pca", "at `$[0]`": 1}, "The options are"),
        ({"kind": "pca", "x` - at `$.seed[0]": 1}, "unknown field"),
    ],
)
def test_a_refused_spec_says_what_would_be_accepted(spec, choices):
    with pytest.raises(InvalidInput, match=choices):
        as_spec(spec)


def test_a_spec_may_hold_numpy_numbers():
    spec = {"kind": "chart", "ridge": np.logspace(0, 1, 2), "dimension": range(2)}
    checked = as_spec(spec | {"seed": np.int64(3), "bandwidth": np.float64(2)})
    assert (checked.ridge, checked.dimension, checked.seed) == ((1, 10), (0, 1), 3)
    with pytest.raises(InvalidInput, match="spec holds <class"):
        as_spec(spec | {"seed": int})
