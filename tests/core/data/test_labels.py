import numpy as np
import pytest

from chartwise import InvalidInput
from chartwise.data.labels import Classes, as_outcomes


@pytest.mark.parametrize(
    ("y", "positive", "labels", "positive_index"),
    [
        ([1, 0, 1], None, (0, 1), 1),
        ([0.2, 0.7], None, (0, 1), 1),
        ([True, False], None, (False, True), 1),
        ([-1, 1], None, (-1, 1), 1),
        ([1, 2], None, (1, 2), None),
        ([1, 2], 1, (1, 2), 0),
        (["control", "case"], None, ("case", "control"), None),
        (["control", "case"], "case", ("case", "control"), 0),
        ([3, 1, 2.5], None, (1, 2.5, 3), None),
    ],
)
def test_classes_are_sorted_and_a_positive_one_is_never_guessed(
    y, positive, labels, positive_index
):
    assert Classes.learn(as_outcomes(y), positive) == Classes(labels, positive_index)


@pytest.mark.parametrize(
    ("y", "named"),
    [
        ([0, None], "row 1 is missing"),
        ([0, float("nan")], "row 1 is missing"),
        (["a", " "], "row 1 is missing"),
        ([0, "a"], "all numbers"),
        ([0, 10**400], "all numbers"),
        ([[0], [1]], "all numbers"),
        (["a", "a"], "single class"),
        (["Yes", "yes", "No"], "'Yes', 'yes'"),
    ],
)
def test_unusable_outcomes_are_named(y, named):
    with pytest.raises(InvalidInput, match=named):
        Classes.learn(as_outcomes(y))


def test_a_positive_label_must_be_one_of_two_classes():
    with pytest.raises(InvalidInput, match="'Case'"):
        Classes.learn(as_outcomes(["case", "control"]), "Case")


def test_the_threshold_applies_to_the_positive_class_and_an_abstention_predicts_nothing():
    probabilities = np.array([[0.3, 0.7], [0.1, 0.9], [np.nan, np.nan]])

    outputs = Classes(("case", "control"), 0).outputs(probabilities, threshold=0.2)

    assert outputs["predicted"].tolist() == ["case", "control", None]
    np.testing.assert_array_equal(outputs["probability"], [0.3, 0.1, np.nan])
