import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import chartwise
from chartwise.data.conversion import as_table
from chartwise.data.schema import complete_numbers
from chartwise.data.table import stacked
from chartwise.errors import InvalidInput, LimitExceeded
from chartwise.estimators import EofTransformer, LinearRegressor
from chartwise.limits import Limits
from tests.core.samples import cells_of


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
        complete_numbers(as_table(X, features), "")


def test_the_largest_cell_is_allowed():
    assert complete_numbers(as_table([[1e100, -1e100]]), "").tolist() == [[1e100, -1e100]]


def test_a_later_part_counts_its_rows_on():
    with pytest.raises(InvalidInput, match="row 11, column 0"):
        complete_numbers(as_table([[1], ["x"]], first_row=10), "")


def test_objects_may_lack_cells_and_hold_text():
    table = as_table([{"a": 1, "note": 2}, {"b": 3, "note": "x"}])
    assert cells_of(table) == {"a": [1, None], "note": [2, "x"], "b": [None, 3]}
    assert table.absent.tolist() == [[False, False, True], [True, False, False]]


def test_a_missing_cell_is_named():
    with pytest.raises(InvalidInput, match="row 1, column 'a' is missing; fill it"):
        complete_numbers(as_table([[1.0], [None]], ["a"]), "fill it")


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from("abc"), st.none() | st.integers(0, 2) | st.text("xy", max_size=1)
        ),
        min_size=2,
    ),
    st.data(),
)
def test_stacked_parts_are_the_whole(rows, data):
    cut = data.draw(st.integers(1, len(rows) - 1))
    whole, parts = as_table(rows), stacked([as_table(rows[:cut]), as_table(rows[cut:])])
    assert cells_of(parts) == cells_of(whole)
    np.testing.assert_equal(parts.absent, whole.absent)


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_values([[1, -999], [0, 4]], -999),
        sparse.csr_array([[1, np.nan], [0, 4]]),
        pd.DataFrame({"a": [1, 0], "b": [None, 4]}, dtype=object),
        pd.DataFrame({"a": [True, False], "b": [pd.NA, 4]}),
        pa.table({"a": [1, 0], "b": [None, 4]}),
    ],
)
def test_other_containers_keep_their_numbers_and_gaps(X):
    np.testing.assert_array_equal(as_table(X).values, [[1, np.nan], [0, 4]])


def test_an_estimator_sees_masked_cells_as_gaps():
    X = np.ma.masked_values([[1, 2], [2, -999], [3, 6], [5, 10]], -999)
    assert EofTransformer().fit(X).model_.fitted()["center"].tolist() == [2.75, 6]


@pytest.mark.parametrize(
    ("frame", "names"), [(pd.DataFrame, (4401, 17)), (pd.DataFrame, ("a", 0)), (pa.table, "ab")]
)
def test_any_frame_is_matched_by_its_column_names(frame, names):
    columns = dict(zip(names, ([1, 2, 3, 5], [0, 7, 1, 2]), strict=True))
    turned = frame(dict(reversed(columns.items())))
    estimator = LinearRegressor().fit(frame(columns), [1, 2, 3, 5])
    assert estimator.model_.features == tuple(map(str, names))
    np.testing.assert_allclose(estimator.predict(turned), [1, 2, 3, 5])


def test_features_name_a_frame_whose_columns_only_count():
    assert as_table(pd.DataFrame([[1, 2]])).columns is None
    assert as_table(pd.DataFrame([[1, 2]]), ["a", "b"]).columns == ("a", "b")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": np.ma.masked_values([0, -9, 1], -9)}, "y row 1 is missing"),
        ({"y": pd.Series([True, None, False], dtype="boolean")}, "y row 1 is missing"),
        ({"y": pd.DataFrame({"y": [0, 1, 1]})}, "y must be a flat list"),
        ({"groups": pd.Series(["a", None, "b"], dtype="string")}, "groups row 1 is missing"),
        ({"groups": pd.DataFrame({"g": [0, 1, 1]})}, "groups must be a flat list"),
        ({"weights": np.ma.masked_values([1, 9, 1], 9)}, "weights row 1 is nan"),
    ],
)
def test_columns_beside_the_table_are_checked_in_any_container(given, message):
    with pytest.raises(InvalidInput, match=message):
        chartwise.fit({"kind": "linear"}, [[1], [2], [3]], **{"y": [0, 1, 1]} | given)
