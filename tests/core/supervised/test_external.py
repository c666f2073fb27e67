import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, confusion_matrix, roc_auc_score

import chartwise
from chartwise import InvalidInput

EXTERNAL = {"kind": "external"}
PETS = np.array(["cat", "dog", "eel"])


def draw(n_classes, n=400, seed=0):
    """Probabilities, and outcomes for which they are true."""
    random = np.random.default_rng(seed)
    P = random.dirichlet(np.full(n_classes, 0.7), n)
    return P, (random.random((n, 1)) > P.cumsum(axis=1)).sum(axis=1)


@given(st.integers(2, 6), st.integers(0, 999))
def test_probabilities_come_back_unchanged_whatever_the_order_of_columns(n_classes, seed):
    P, y = draw(n_classes, 200, seed)
    order = np.random.default_rng(seed).permutation(n_classes)
    model = chartwise.fit(EXTERNAL | {"classes": order}, P[:, order], y)
    model.save(saved := io.BytesIO())
    for each in (model, chartwise.load(saved)):
        assert np.array_equal(each.predict(P[:, order])["probabilities"], P)


@pytest.mark.parametrize("columns", [[1], [0, 1]])
def test_the_validation_is_that_of_the_given_rows(columns):
    P, y = draw(2)
    P = P.round(1).clip(0.1, 0.9)
    model = chartwise.fit(EXTERNAL | {"threshold": 0.3}, P[:, columns], y)
    validation = model.summary()["validation"]
    assert validation["brier"] == pytest.approx(brier_score_loss(y, P[:, 1]))
    assert validation["auc"] == pytest.approx(roc_auc_score(y, P[:, 1]))
    assert np.array_equal(validation["confusion"], confusion_matrix(y, P[:, 1] >= 0.3))
    assert model.evaluate(P[:, columns], y)["brier"] == pytest.approx(validation["brier"])
    # Equal probabilities are no repeated rows.
    assert model.warnings == () and "repeated_rows" not in validation


@pytest.mark.parametrize("name", ["{}", "p_{}", "P({})", ".pred_{}", "{}_probability"])
def test_names_say_which_class_a_column_has(name):
    P, y = draw(3)
    frame = pd.DataFrame(P, columns=[name.format(pet.title()) for pet in PETS])
    model = chartwise.fit(EXTERNAL, frame.iloc[:, [2, 0, 1]], PETS[y])
    assert model.summary()["column_classes"] == ("eel", "cat", "dog")
    assert np.array_equal(model.predict(frame)["probabilities"], P)


@pytest.mark.parametrize(
    ("options", "name"), [({"positive": "cat"}, "risk"), ({"classes": ["cat"]}, "0"), ({}, "p_cat")]
)
def test_a_single_column_is_that_of_the_positive_class(options, name):
    P, y = draw(2)
    reply = chartwise.fit(EXTERNAL | options, P[:, :1], PETS[y], features=[name]).predict([[0.8]])
    assert (reply["positive"], reply["probability"].tolist()) == ("cat", [0.8])


def test_a_column_that_is_only_numbered_0_is_not_that_of_class_0():
    P, y = draw(2)
    assert chartwise.fit(EXTERNAL, P[:, 1:], y, features=["0"]).summary()["column_classes"] == (1,)


def test_the_held_out_rows_may_lack_a_listed_class():
    P, y = draw(3)
    model = chartwise.fit(EXTERNAL | {"classes": PETS}, P[y < 2], PETS[y[y < 2]])
    assert model.predict([[0, 0, 1]])["predicted"].tolist() == ["eel"]


@pytest.mark.parametrize(
    ("row", "code", "words"),
    [
        ([20, 30, 50], "invalid_probability", "column 0 is 20.*no probability"),
        ([0.6, 0.6, -0.2], "invalid_probability", "column 2 is -0.2"),
        ([0.2, 0.3, 0.4], "invalid_probability", "sums to 0.9,"),
        ([0.5, None, 0.5], "gap_not_allowed", "column 1 is missing"),
    ],
)
def test_what_is_no_probability_is_refused_in_fits_and_predictions(row, code, words):
    P, y = draw(3)
    X, model = [*P[:5].tolist(), row, *P[6:].tolist()], chartwise.fit(EXTERNAL, P, y)
    for call in (lambda: chartwise.fit(EXTERNAL, X, y), lambda: model.predict(X, missing="fill")):
        with pytest.raises(InvalidInput, match=f"5.*{words}") as refusal:
            call()
        assert refusal.value.code == code


def test_rounded_probabilities_pass():
    model = chartwise.fit(EXTERNAL, *draw(3))
    answer = model.predict([[0.33, 0.33, 0.33], [1 + 1e-7, 0, 0]])["probabilities"]
    assert answer.tolist() == [[0.33, 0.33, 0.33], [1, 0, 0]]


@pytest.mark.parametrize(
    ("n_columns", "n_classes", "options", "names", "words"),
    [
        (2, 3, {}, None, "3 classes.*columns in X is 2"),
        (3, 2, {}, None, "list all of them"),
        (1, 3, {}, None, "3 classes.*columns in X is 1"),
        (1, 2, {}, None, "either of"),
        (3, 3, {}, ["cat", "dog", "fox"], "do not each name"),
        (2, 2, {}, ["cat", "p_cat"], "do not each name"),
        (3, 3, {"classes": ["cat", "dog"]}, None, "3 columns.*2 entries"),
        (2, 2, {"classes": ["cat", "cat"]}, None, "a different class"),
        (2, 2, {"classes": ["cat", "fox"]}, None, "a different class"),
    ],
)
def test_columns_must_match_the_classes(n_columns, n_classes, options, names, words):
    X, y = draw(max(n_columns, 2))[0][:, :n_columns], PETS[draw(n_classes)[1]]
    with pytest.raises(InvalidInput, match=words) as refusal:
        chartwise.fit(EXTERNAL | options, X, y, features=names)
    assert refusal.value.code == "class_mismatch"


def test_text_filling_and_pipelines_are_refused():
    P, y = draw(2)
    with pytest.raises(InvalidInput, match=r"'site'.* hold no numbers"):
        chartwise.fit(EXTERNAL, pd.DataFrame({"p": P[:, 1], "site": PETS[y]}), y)
    filling = [EXTERNAL | {"missing": rule} for rule in ("fill", None)]
    for spec in (*filling, {"kind": "pipeline", "steps": [EXTERNAL]}):
        with pytest.raises(InvalidInput) as refusal:
            chartwise.fit(spec, P, y)
        assert refusal.value.code == "invalid_spec"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda p, y: 1 - p, "those of other classes"),
        (lambda p, y: 1.0 * y, "equal the outcomes"),
        (lambda p, y: p.round(), "exactly 0 or 1"),
        (lambda p, y: p**2, "already miscalibrated"),
    ],
)
def test_likely_mistakes_get_a_warning(mistake, words):
    P, y = draw(2)
    (warning,) = chartwise.fit(EXTERNAL, mistake(P[:, 1], y)[:, None], y).warnings
    assert words in warning
