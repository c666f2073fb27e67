import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise import InvalidInput


@pytest.fixture(scope="module")
def rebuilt():
    model = chartwise.fit({"kind": "pca"}, np.random.default_rng(0).normal(size=(9, 3)))
    return lambda row, **options: model.reconstruct(scores=[row], **options)["X"].tolist()


def test_named_scores_match_by_name(rebuilt):
    row = {"t2": 9, "score_2": 3, "score_1": 2, "score_0": 1, "id": "a"}
    assert rebuilt(row) == rebuilt([1, 2, 3])
    assert rebuilt(row, n_components=2) == rebuilt([1, 2])
    assert rebuilt(row, components=np.array([0, 2])) == rebuilt([1, 0, 3])
    assert rebuilt({"score_2": 3}) == rebuilt([0, 0, 3])


def test_other_names_match_by_position_where_they_have_one(rebuilt):
    model = chartwise.fit({"kind": "pca"}, np.random.default_rng(0).normal(size=(9, 3)))
    frame = pd.DataFrame({"PC1": [1], "PC2": [2]})
    assert model.reconstruct(scores=frame)["X"].tolist() == rebuilt([1, 2])
    with pytest.raises(InvalidInput, match="score_0"):
        rebuilt({"PC2": 2, "PC1": 1})
    with pytest.raises(InvalidInput, match="'PC2' is 'x'"):
        rebuilt({"PC1": 1, "PC2": "x", "PC3": 3})
