import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise import InvalidInput
from chartwise.data.segments import as_segments


@pytest.mark.parametrize("holder", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_values_are_spelled_alike_from_any_holder(holder):
    columns = {"site": [" b", "a", None], "dose": [1.0, None, 0.5], "ill": [True, False, True]}
    found = {
        each.name: (each.values, each.codes.tolist()) for each in as_segments(holder(columns), 3)
    }
    assert found == {
        "site": (("a", "b"), [1, 0, -1]),
        "dose": (("0.5", "1"), [1, -1, 0]),
        "ill": (("false", "true"), [1, 0, 1]),
    }


def test_values_match_as_levels_do():
    (segment,) = as_segments({"site": ["EAST", "east", "west", "east ", "\uff45ast"]}, 5)
    assert (segment.values, segment.codes.tolist()) == (("east", "west"), [0, 0, 1, 0, 0])


@given(st.lists(st.sampled_from(["a", "b", "<b>", None, "", np.nan]), min_size=1))
def test_each_row_with_a_value_is_in_its_part(cells):
    (segment,) = as_segments({"name": cells}, len(cells))
    assert {value: rows.tolist() for value, rows in segment.parts()} == {
        value: [row for row, cell in enumerate(cells) if cell == value]
        for value in {"a", "b", "<b>"}.intersection(cells)
    }


@pytest.mark.parametrize(
    ("segments", "complaint"),
    [
        (["a"] * 201, "give each name a list"),
        (pd.Series(["a"] * 201), "give each name a list"),
        ({"site": "a" * 201}, "flat list"),
        ({"site": ["a"]}, "1 values, but X has 201"),
        ({"site": [["a"]] * 201}, r"\['a'\] in row 0"),
        ({"site": ["a" * 201] * 201}, "at most 200 characters"),
        ({" ": ["a"] * 201}, "a name is text"),
        ({"age": range(201)}, "'age' has 201 of them; the limit is 200"),
        (dict.fromkeys("abcdefghi", (1,) * 201), "at most 8"),
    ],
)
def test_refusals_name_the_cause(segments, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        as_segments(segments, 201)
