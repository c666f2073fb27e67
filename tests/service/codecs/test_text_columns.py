"""Text in a file that could pass for numbers, dates or a header."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import chartwise
from chartwise.errors import InvalidInput
from chartwise_service.codecs import FitForm
from tests.service.codecs.sending import inspect, parquet, send

FRAME = pd.DataFrame({"x": np.arange(60) % 7, "zip": ["10001"] * 45 + ["02134"] * 15})


def workbook(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


WRITERS = {
    "CSV": lambda frame: frame.to_csv(index=False),
    "TSV": lambda frame: frame.to_csv(index=False, sep="\t"),
    "Parquet": lambda frame: parquet(pa.table(frame)),
    "Excel": workbook,
}


@pytest.mark.parametrize("way", WRITERS)
def test_leading_zeros_make_codes(way):
    file = WRITERS[way](FRAME)
    x, code = inspect(file).schema
    assert (x.type, code.levels) == ("number", ("10001", "02134"))
    assert inspect(file, spec='{"types": {"zip": "number"}}').schema[1].type == "number"
    assert inspect(WRITERS[way](FRAME[:45])).schema[1].type == "number"


@pytest.mark.parametrize("way", WRITERS)
def test_a_model_of_numbers_takes_leading_zeros(way):
    numbers = FRAME.astype(int)
    model = chartwise.fit({"kind": "pca", "n_components": 1}, numbers)
    table = send(WRITERS[way](FRAME), hints=model.hints).table
    np.testing.assert_allclose(model.project(table)["scores"], model.project(numbers)["scores"])


@pytest.mark.parametrize("way", WRITERS)
def test_booleans_are_no_parts(way):
    frame = pd.DataFrame({"a": FRAME["x"] + 1, "b": np.arange(60) % 5, "ill": FRAME["x"] > 3})
    with pytest.raises(InvalidInput, match="'ill' are unlike parts"):
        inspect(WRITERS[way](frame), spec='{"geometry": "hellinger"}')


def test_only_its_own_file_settles_the_order_of_a_date():
    days = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=40)})
    model = chartwise.fit({"kind": "logistic", "ridge": 1}, days, np.arange(40) % 2)

    def first_answer(rows):
        return model.predict(send(f"t\n{rows}\n", hints=model.hints).table)["probability"][0]

    assert first_answer("01/12/2024\n13/01/2024") == first_answer("2024-12-01")
    assert first_answer("01/12/2024\n01/13/2024") == first_answer("2024-01-12")
    with pytest.raises(InvalidInput, match=r"'01/12/2024'.*does not settle.*ISO 8601"):
        first_answer("01/12/2024")
    with pytest.raises(InvalidInput, match="does not settle"):
        model.predict([{"t": "01/12/2024"}, {"t": "13/01/2024"}])


def test_a_first_row_of_text_that_recurs_is_data():
    rows = "v,q,a\nu,q,b\nv,p,a\nu,p,b\n"
    with pytest.raises(InvalidInput, match="header=false"):
        send(rows)
    assert len(send(rows, header="false").table.values) == 4
    assert send("v,kind,y\n" + rows).table.columns == ("v", "kind", "y")


def test_a_file_without_numbers_has_no_totals():
    file = "plan,y\n" + "a,no\nb,yes\n" * 6
    assert len(send(file, FitForm, target="y", spec='{"kind": "chart"}').table.values) == 12
