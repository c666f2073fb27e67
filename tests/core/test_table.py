import numpy as np
import pandas as pd
import pytest

from chartwise.errors import InvalidInput, LimitExceeded
from chartwise.limits import Limits
from chartwise.table import as_table, refuse_gaps


@pytest.mark.parametrize(
    "X",
    [
        [[1, None], [3, 4.5]],
        [{"a": 1, "b": None}, {"b": 4.5, "a": 3}],
        np.asfortranarray([[1, np.nan], [3, 4.5]], dtype=np.float32),
        np.array([[1, None], [3, 4.5]], dtype=object),
        pd.DataFrame({"a": [1, 3], "b": [None, 4.5]}),
    ],
)
def test_every_form_gives_the_same_matrix(X):
    values = as_table(X).values
    np.testing.assert_array_equal(values, [[1, np.nan], [3, 4.5]])
    assert values.dtype == np.float64 and values.flags.c_contiguous
    with pytest.raises(LimitExceeded, match="4 cells; the limit is 3"):
        as_table(X, limits=Limits(cells=3))


@pytest.mark.parametrize(
    ("X", "features", "message"),
    [
        ([], None, "no rows"),
        ("1,2", None, "list of rows"),
        ([1, 2], None, "row 0 is 1"),
        (np.ones(2), None, "2 dimensions"),
        ([[1, 2], [3]], None, "row 1 has 1 cells, but row 0 has 2"),
        ([[1, "2"]], ["a", "b"], "row 0, column 'b' is '2'"),
        ([[1], [float("-inf")]], None, "row 1, column 0 is -inf"),
        ([[None, 1e101]], None, "column 1 is 1e[+]101"),
        ([[10**400]], None, "integer beyond"),
        ([[1, 2]], ["a"], "features has 1 names"),
        ([[1, 2]], ["a", "a"], "'a' are repeated"),
        ([{"a": 1}, [1]], None, "row 1 is not an object"),
        ([{"a": 1}], ["a"], "name their own"),
        ([{0: 1}], None, "column names"),
    ],
)
def test_refusals_name_the_place(X, features, message):
    with pytest.raises(InvalidInput, match=message):
        as_table(X, features)


def test_the_largest_cell_is_allowed():
    assert as_table([[1e100, -1e100]]).values.tolist() == [[1e100, -1e100]]


def test_a_later_part_counts_its_rows_on():
    with pytest.raises(InvalidInput, match="row 11, column 0"):
        as_table([[1], ["x"]], first_row=10)


def test_objects_may_lack_cells_and_hold_text():
    table = as_table([{"a": 1, "note": 2}, {"b": 3, "note": "x"}])
    assert (table.columns, table.values.tolist()) == (("a", "b"), [[1, 0], [0, 3]])
    assert table.absent.tolist() == [[False, True], [True, False]]
    assert "row 1, column 'note' is 'x'" in table.unusable["note"]


def test_a_frame_sets_its_text_apart():
    table = as_table(pd.DataFrame({"note": ["x"], "a": [True]}))
    assert (table.columns, list(table.unusable)) == (("a",), ["note"])


def test_a_gap_is_named():
    with pytest.raises(InvalidInput, match="row 1, column 'a' is a gap; fill it"):
        refuse_gaps(np.array([[1.0], [np.nan]]), ["a"], "fill it")
