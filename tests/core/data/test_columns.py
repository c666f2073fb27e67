import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise.data.conversion import as_table
from chartwise.data.schema import Schema
from chartwise.errors import InvalidInput


def aligned(names, X, features=None, absent="error", unknown="error", set_aside=()):
    columns = Schema(len(names), tuple(names), set_aside)
    return columns.read(as_table(X, features), absent, unknown).X.tolist()


@given(st.permutations("zabc"))
def test_columns_match_by_name(order):
    row = {name: ord(name) for name in order}
    expected = [list(b"zabc")]
    assert aligned("zabc", [row]) == expected
    assert aligned("zabc", [list(row.values())], order) == expected
    assert aligned("zabc", expected) == expected


def test_case_spaces_and_unicode_forms_do_not_matter():
    rows = [{" Z ": 9, "CAFE\u0301": 1}, {"ｚ": 8, "café": 2}]
    assert aligned(["z", "café"], rows) == [[9, 1], [8, 2]]


def test_names_that_collide_match_only_exactly():
    assert aligned("aA", [{"A": 2, "a": 1}]) == [[1, 2]]
    with pytest.raises(InvalidInput, match="lacks the columns 'A'"):
        aligned("aA", [{"a": 1, "A ": 2}])
    with pytest.raises(InvalidInput, match="'a', 'A' name the same feature"):
        aligned("a", [{"a": 1, "A": 2}])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([{"a": 1, "b": 2}], "lacks the columns 'c'.*absent=zero"),
        ([{"a": 1, "b": 2, "c": 3}, {"a": 1, "c": 3}], "row 1 lacks the columns 'b'"),
        ([{"a": 1, "b": 2, "c": 3, "d": 4}], "know the columns 'd'.*unknown=ignore"),
        ([{"a": 1, "b": 2, "c": "x"}], "column 'c' is 'x'"),
        ([[1, 2]], "rows of 2 cells, but the model takes 3"),
    ],
)
def test_a_mismatch_is_named(X, message):
    with pytest.raises(InvalidInput, match=message):
        aligned("abc", X)


def test_absent_and_unknown():
    table = as_table([{"a": 6, "b": 2, "new": 2}])
    rows = Schema(3, tuple("abc")).read(table, "zero", "ignore")
    assert (rows.X.tolist(), rows.ignored.tolist()) == ([[6, 2, 0]], [[2]])
    with pytest.raises(InvalidInput, match="none of the model's columns"):
        aligned("abc", [{"x": 1}], absent="zero", unknown="ignore")


def test_the_training_files_other_columns_are_not_unknown():
    rows = [{"a": 1, "Sample": "s1", "y": 0, "Y": 5}]
    assert aligned("aY", rows, set_aside=("sample", "y")) == [[1, 5]]


def test_a_model_without_names_matches_by_position():
    X = Schema(2).read(as_table([[1, 2]], ["b", "a"])).X
    assert X.tolist() == [[1, 2]]


def test_a_model_without_names_does_not_read_meaning_into_the_order_of_keys():
    with pytest.raises(InvalidInput, match="send each row as a list"):
        Schema(2).read(as_table([{"b": 1, "a": 2}]))


@pytest.mark.parametrize("rules", [("raise", "error"), ("zero", "raise")])
def test_a_misspelt_rule_is_not_taken_for_leave_to_go_on(rules):
    with pytest.raises(InvalidInput, match="absent takes 'error', 'zero'"):
        Schema(2, ("a", "b")).read(as_table([{"a": 1, "c": 2}]), *rules)
