import ast
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise.errors import InvalidInput, column_ref, message, row_ref

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["age", "{} `na`"])


def named(error):
    return error.row, error.id, error.column, error.option


@pytest.fixture(scope="module")
def model():
    return chartwise.fit({"kind": "logistic", "missing": "error"}, FRAME, [0, 1] * 15)


@pytest.mark.parametrize(
    ("X", "fields", "start"),
    [
        ([[1, 2], [1, None]], (1, None, "{} `na`", "missing"), "X row 1, column '{} `na`' is"),
        ([[1, 2], [1, 2], [1]], (2, None, None, None), "X row 2 has 1 cells, but row 0 has 2."),
        ([{"{} `na`": 1}], (None, None, "age", "absent"), "X lacks the columns 'age'"),
        ([[1, 2, 3]], (None, None, None, None), "X has rows of 3 cells"),
    ],
)
def test_a_refusal_has_fields_that_survive_pickling(model, X, fields, start):
    with pytest.raises(InvalidInput) as caught:
        model.predict(X)

    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (named(error), error.code) == (fields, caught.value.code)
        assert str(error) == error.detail and error.detail.startswith(start)


def test_shifting_moves_every_row_and_nothing_else():
    parts = row_ref(2), row_ref(0, "row"), column_ref(["row 2"])
    error = InvalidInput(message("{} and {}, column {}", *parts), "ragged_rows")

    moved = error.shifted(100)

    assert str(moved) == "X row 102 and row 100, column 'row 2'"
    assert (type(moved), moved.code, moved.row, error.row) == (InvalidInput, "ragged_rows", 102, 2)


@pytest.mark.parametrize("name", ["a" * 5000, "\ud800"], ids=["long", "surrogate"])
def test_a_name_that_cannot_be_sent_is_only_in_the_text(name):
    error = InvalidInput(message("Column {}", column_ref([name])))

    assert error.column is None and len(error.detail.encode()) < 100


def test_every_template_is_a_literal_with_a_slot_for_each_value():
    root = Path(__file__).parents[2]
    for path in [*root.glob("core/**/*.py"), *root.glob("service/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "message":
                template, *values = node.args
                assert isinstance(template, ast.Constant), (path, node.lineno)
                if not any(isinstance(value, ast.Starred) for value in values):
                    assert template.value.count("{}") == len(values), (path, node.lineno)
