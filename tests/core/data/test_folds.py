import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise import InvalidInput
from chartwise.data.dataset import Dataset
from chartwise.data.folds import held_out_rows, split_fold


@given(st.integers(0, 1000), st.integers(2, 7), st.integers(2, 4))
def test_counted_folds_share_out_every_class_evenly(seed, n_folds, n_classes):
    y = np.r_[np.random.default_rng(seed).integers(n_classes, size=50), 0:n_classes, 0:n_classes]
    folds = held_out_rows(n_folds, y, seed=seed)
    assert sorted(np.concatenate(folds)) == list(range(len(y)))
    counts = np.array([np.bincount(y[rows], minlength=n_classes) for rows in folds])
    assert np.ptp(counts, axis=0).max() <= 1


@pytest.mark.parametrize("n_groups", [40, 6000])
@pytest.mark.parametrize("mixed", [False, True])
def test_groups_stay_whole_and_folds_stay_balanced(n_groups, mixed):
    random = np.random.default_rng(0)
    groups = random.integers(n_groups, size=5 * n_groups)
    y = (random.random(len(groups)) < 0.3 if mixed else groups % 4 == 0).astype(float)
    folds = held_out_rows(5, y, groups)
    assert sum(len(set(groups[rows])) for rows in folds) == len(set(groups))
    for rows in folds:
        assert y[rows].mean() == pytest.approx(y.mean(), abs=0.05)
        assert len(rows) == pytest.approx(len(y) / 5, rel=0.15)


def test_a_class_in_two_of_many_groups_is_always_left_to_train_on():
    groups = np.arange(10_000) // 2
    y = np.isin(groups, [7, 12]).astype(float)
    assert sorted(y[rows].sum() for rows in held_out_rows(5, y, groups)) == [0, 0, 0, 2, 2]


def test_fractions_are_stratified_and_the_seed_decides():
    y = np.random.default_rng(0).random(500)
    first, again, other = (held_out_rows(5, y, seed=seed) for seed in (1, 1, 2))
    assert np.ptp([y[rows].mean() for rows in first]) < 0.03
    assert first[0].tolist() == again[0].tolist() != other[0].tolist()


@pytest.mark.parametrize(
    ("folds", "y", "groups", "message"),
    [
        (2, [1, 1, 1], None, "single class"),
        (5, [0, 1, 0, 1], None, "at least 5 rows"),
        (3, [0, 1, 0, 1], [0, 0, 1, 1], "at least 3 groups"),
        (2, [0, 0, 0, 1], None, "class of row 3"),
        (((0, 9),), [0, 1, 0, 1], None, "rows 0 to 3"),
        (((),), [0, 1, 0, 1], None, "rows 0 to 3"),
        (((0,), (0, 1)), [0, 1, 0, 1], None, "row 0 more than once"),
        (((0,),), [0, 1, 0, 1], [0, 0, 1, 1], "rows 0 and 1, which share a group"),
    ],
)
def test_impossible_folds_name_the_cause(folds, y, groups, message):
    with pytest.raises(InvalidInput, match=message):
        held_out_rows(folds, np.array(y), groups and np.array(groups))


def test_split_fold_splits_every_column():
    data = Dataset.checked(np.arange(4.0)[:, None], y=[0, 1, 2, 3], weights=[1, 2, 3, 4])
    training, held_out = split_fold(data, np.array([1, 2]))
    assert (training.X.ravel().tolist(), training.weights.tolist()) == ([0, 3], [1, 4])
    assert (training.y.tolist(), held_out.ravel().tolist()) == ([0, 3], [1, 2])
