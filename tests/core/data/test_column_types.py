"""Columns whose meaning is easy to mistake: covariates, codes, fill values and dates."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import chartwise
from chartwise import InvalidInput
from chartwise.data.dates import parse_date

N = 120
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=N), np.arange(N) % 2
COUNTS = pd.DataFrame(RANDOM.poisson(RANDOM.lognormal(3, 1, (N, 6)))).add_prefix("t")
LOGISTIC = {"kind": "logistic", "ridge": 1}
HELLINGER = {"kind": "pca", "n_components": 1, "geometry": "hellinger"}


def fit(cells, kind=None):
    cells = np.resize(cells, N) if isinstance(cells, list) else cells
    spec = LOGISTIC | ({"types": {"c": kind}} if kind else {})
    return chartwise.fit(spec, pd.DataFrame({"x": X, "c": cells}), Y)


def diagnostics(model, cell, **options):
    found = model.predict([{"x": 0, "c": cell}], **options)["diagnostics"]
    return {name: found[name][0] for name in ("unseen", "out_of_support")}


@pytest.mark.parametrize("as_rows", [False, True])
@pytest.mark.parametrize(
    "others",
    [
        {"age_at_diagnosis": RANDOM.integers(20, 80, N)},
        {"AgeAtDx": RANDOM.integers(20, 80, N)},
        {"smoker": Y},
        {"treated": Y == 1},
        {"day": RANDOM.integers(30, size=N)},
        {"n": COUNTS.sum(axis=1)},
        {"total_reads": COUNTS.sum(axis=1), "n": COUNTS.sum(axis=1)},
    ],
    ids=" ".join,
)
def test_whole_numbers_beside_counts_are_no_parts(others, as_rows):
    table = COUNTS.assign(**others)
    with pytest.raises(InvalidInput, match=f"columns {', '.join(map(repr, others))} are unlike"):
        chartwise.fit(HELLINGER, table.to_dict("records") if as_rows else table)


@pytest.mark.parametrize(
    "names",
    [
        ["day", "evening", "night"],
        ["age_0_14", "age_15_64", "unknown"],
        ["Phage", "Bacillus sp. PH-2", "k__Bacteria;g__Age", "PWY-1: response to low pH"],
    ],
)
def test_parts_that_are_named_like_covariates(names):
    table = COUNTS.iloc[:, : len(names)].set_axis(names, axis=1)
    assert {column.type for column in chartwise.fit(HELLINGER, table).schema} == {"part"}


def test_what_makes_up_a_constant_total_is_a_part():
    hours = pd.DataFrame(24 * RANDOM.dirichlet([4] * 3, N), columns=["day", "sleep", "visit"])
    assert {column.type for column in chartwise.fit(HELLINGER, hours.round(1)).schema} == {"part"}


def test_text_alone_is_no_composition():
    with pytest.raises(InvalidInput, match="'c' are unlike"):
        chartwise.fit(HELLINGER, pd.DataFrame({"c": ["a", "b"] * 5}))


def test_leading_zeros_make_codes():
    assert fit(["02134", "10001"]).schema[1].levels == ("02134", "10001")
    assert fit([f"{code:03}" for code in range(30)]).schema[1].n_levels == 30


def test_levels_that_come_in_turns_are_all_seen():
    table = pd.DataFrame({"c": np.resize(["7", "a", "7", "b", "c", "d"], 600)})
    assert chartwise.fit(LOGISTIC, table, np.arange(600) % 2).schema[0].n_levels == 5


def test_codes_that_a_float_cannot_hold():
    codes = [2**60 + 1, 2**60 + 2, 2**60 + 3]
    with pytest.raises(InvalidInput, match="Send its codes as text"):
        fit(codes, "category")
    assert fit(pd.Categorical(np.resize(codes, N))).schema[1].n_levels == 3


@pytest.mark.parametrize(
    ("fills", "others"),
    [
        ([-9999, 9999] * 3, X),
        ([-9999, -8888] * 3, X),
        ([32767, -32768] * 3, X),
        ([32767] * 3, X),
        ([-9999], np.linspace(0, 4000, N)),
        ([-999], np.linspace(0, 900, N)),
        ([-99], np.linspace(18, 90, N).round()),
    ],
)
def test_fill_values(fills, others):
    with pytest.raises(InvalidInput, match=f"na={min(fills)}"):
        fit(np.r_[fills, others[len(fills) :]])


@pytest.mark.parametrize("cells", [[-99, -98, -97, -96], [-99, -5, 40, 300], [999, 500, 3, 998]])
def test_values_near_a_fill_value_are_data(cells):
    assert fit(cells).schema[1].missing == 0


def test_proportions_in_place_of_percentages_are_out_of_support():
    shares, new = RANDOM.dirichlet([2] * 4, (2, N))
    model = chartwise.fit(LOGISTIC, 100 * shares, Y)
    assert model.predict(new)["diagnostics"]["out_of_support"].all()
    assert model.predict(100 * new)["diagnostics"]["out_of_support"].mean() < 0.05


def test_what_no_training_row_had_is_out_of_support():
    model = fit([0.0])
    assert [diagnostics(model, cell)["out_of_support"] for cell in (0, 1e6)] == [False, True]
    assert diagnostics(fit([-1.0, 1.0]), None, missing="zero")["out_of_support"]
    assert not diagnostics(fit([-1.0, 1.0, np.nan]), None, missing="zero")["out_of_support"]


@pytest.mark.parametrize("cell", [1704121200000, 1704067200000, "1704121200000", 1701011200])
def test_a_timestamp_is_no_date(cell):
    with pytest.raises(InvalidInput, match=r"is a number.*ISO 8601 text"):
        diagnostics(fit(["2024-01-01", "2024-06-01"]), cell)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["23/05/17", "22/11/03"], "which the year"),
        (["Jan-20", "Feb-21"], "a day or a year.*types"),
        (["2008-09", "2009-10", "2012-13"], "'2012-13'.*types"),
    ],
)
def test_dates_that_can_be_read_in_two_ways(cells, message):
    with pytest.raises(InvalidInput, match=message):
        fit(cells)
    assert fit(cells, "category").schema[1].n_levels == len(cells)


def test_two_digit_years_are_told_from_days_by_their_few_values():
    days = pd.date_range("2020-01-01", "2023-12-31", freq="17D")
    assert fit(list(days.strftime("%d/%m/%y"))).schema[1].day_first is True
    with pytest.raises(InvalidInput, match="which the year"):
        fit(list(days.strftime("%y/%m/%d")))


def test_one_date_settles_where_the_year_is():
    assert fit(["23/05/17", "22/11/98"]).schema[1].day_first is True
    assert fit(["05/23/17", "11/02/03"]).schema[1].day_first is False


@pytest.mark.parametrize("text", ["1987 Jan", "Jan 1987", "1987-January", "Jan-87"])
def test_a_month_and_a_year(text):
    assert parse_date(text) == parse_date("1987-01-01")
    assert fit([text, "Feb 1988"]).schema[1].type == "date"


@pytest.mark.parametrize("cells", [pd.cut(X, 3), pd.qcut(X, 3), pd.cut(X, [-1, 0, 1, 2])])
def test_intervals_are_categories(cells):
    model = fit(cells)
    assert model.schema[1].n_levels == 3
    assert not diagnostics(model, cells.categories[0])["unseen"]
    table = pa.table(pd.DataFrame({"x": X, "c": cells}))
    assert not model.predict(table)["diagnostics"]["unseen"].any()


def test_periods_are_dates():
    months = pd.period_range("2020-01", periods=N, freq="M")
    model, expected = fit(months), fit(months.start_time).predict([[0, "2021-03-01"]])
    assert model.predict([[0, months[14]]])["probability"] == expected["probability"]


def test_types_overrides_a_column_of_dates():
    days = pd.to_datetime(np.resize(["2020-01-01", "2021-01-01"], N))
    model = fit(days, "category")
    assert model.schema[1].levels == ("2020-01-01", "2021-01-01")
    assert not any(diagnostics(model, cell)["unseen"] for cell in (days[0], "2020-01-01"))
    with pytest.raises(InvalidInput, match="holds dates, but its type is number"):
        fit(days, "number")


def test_polars_frames_that_cannot_be_read():
    frame = pl.DataFrame({"x": X, "c": pl.Series(range(N), dtype=pl.Int128)})
    with pytest.raises(InvalidInput, match="'c' hold 128-bit"):
        chartwise.fit(LOGISTIC, frame, Y)
    with pytest.raises(InvalidInput, match="collect"):
        chartwise.fit(LOGISTIC, frame.lazy(), Y)
