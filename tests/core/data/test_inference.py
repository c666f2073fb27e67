import datetime
from unicodedata import normalize

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import chartwise
from chartwise import InvalidInput
from tests.core.samples import customers

FRAME, Y = customers()
LOGISTIC = {"kind": "logistic", "ridge": 1}
RANDOM = np.random.default_rng(0)
DEPTHS = RANDOM.lognormal(6, 1, (len(Y), 1))
COUNTS = pd.DataFrame(RANDOM.poisson(DEPTHS * RANDOM.dirichlet([5] * 8, len(Y)))).add_prefix("t")
PERCENT = 100 * COUNTS.div(COUNTS.sum(axis=1), axis=0)


def fit(X=FRAME, spec=LOGISTIC, **options):
    return chartwise.fit(spec, X, Y, **options)


def types_of(X, **spec):
    return {column.name: column.type for column in fit(X, LOGISTIC | spec).schema}


def cycled(*cells):
    return [cells[row % len(cells)] for row in range(len(Y))]


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


SOURCES = {
    "objects": records,
    "lists": lambda frame: [list(row.values()) for row in records(frame)],
    "object array": lambda frame: frame.to_numpy(object),
    "pandas, typed": lambda frame: frame.astype({"plan": "category", "since": "datetime64[ns]"}),
    "pandas, nullable": lambda frame: frame.convert_dtypes(),
    "Arrow": pa.table,
    "Polars": pl.from_pandas,
    "Polars, typed": lambda frame: pl.from_pandas(frame).with_columns(
        pl.col("plan").cast(pl.Categorical), pl.col("since").str.to_date()
    ),
    "date objects": lambda frame: records(
        frame.assign(since=list(map(datetime.date.fromisoformat, frame["since"])))
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_model(source):
    X, reference = SOURCES[source](FRAME), fit()
    model = fit(X, features=list(FRAME) if source in ("lists", "object array") else None)

    assert model.schema == reference.schema
    expected = reference.predict(FRAME)["probabilities"]
    np.testing.assert_array_equal(model.predict(FRAME)["probabilities"], expected)
    np.testing.assert_array_equal(reference.predict(X)["probabilities"], expected)


def test_the_schema():
    income, plan, *_, since = fit().schema
    assert (income.type, plan.type, since.type) == ("number", "category", "date")
    assert income.missing == pytest.approx(FRAME["income"].isna().mean())
    assert set(plan.levels) == {"basic", "plus", "pro"}


def test_a_rare_level_is_never_shown():
    model = fit(FRAME.assign(plan=["a secret", *FRAME["plan"][1:]]))
    assert model.schema[1].n_levels == 4
    assert "secret" not in repr((model.schema, model.encoded_features, model.summary()))


def test_levels_match_whatever_their_case_spaces_or_unicode_form():
    spellings = ["Café", " café", normalize("NFD", "CAFÉ "), "Café"]
    model = fit(pd.DataFrame({"shop": cycled(*spellings, "bar")}))
    reply = model.predict([[spelling] for spelling in (*spellings, "cAFé")])
    assert model.schema[0].levels == ("Café", "bar")
    assert len(set(reply["probability"])) == 1 and not reply["diagnostics"]["unseen"].any()


def test_codes_are_levels_if_the_source_or_the_spec_says_so():
    codes = FRAME.assign(zone=cycled("01", "02", "30"))
    assert types_of(codes.astype({"zone": "category"}))["zone"] == "category"
    assert types_of(codes.assign(zone=pd.Categorical(cycled(1, 2))))["zone"] == "category"
    assert (
        types_of(codes.astype({"zone": "category"}), types={"zone": "number"})["zone"] == "number"
    )
    model = fit(codes[["zone"]], LOGISTIC | {"types": {"Zone": "category"}})
    as_text, as_number = (model.predict([[each]]) for each in ("02", 2))
    assert as_text["probability"] == as_number["probability"]
    assert model.predict([[2], [4]])["diagnostics"]["unseen"].tolist() == [0, 1]


def test_the_order_of_day_and_month_travels_with_the_model():
    european = pd.to_datetime(FRAME["since"]).dt.strftime("%d/%m/%Y")
    model, reference, row = fit(FRAME.assign(since=european)), fit(), records(FRAME)[0]
    expected = reference.predict([row | {"since": "2023-02-01"}])["probability"]

    assert model.predict([row | {"since": "01/02/2023"}])["probability"] == expected
    with pytest.raises(InvalidInput, match=r"'02/13/2023'.*day first"):
        model.predict([row | {"since": "02/13/2023"}])
    with pytest.raises(InvalidInput, match="does not settle which is the day"):
        reference.predict([row | {"since": "01/02/2023"}, row | {"since": "13/02/2023"}])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(len(Y) - 1), "n.d."], rf"row {len(Y) - 1}, column 'x' is 'n.d.'.*na.*types"),
        (cycled("1", "2", "3"), "a number written as text"),
        (cycled("0", "1", "2", "3+"), r"'3\+'.*types"),
        (cycled("$1,200", "$950"), r"'\$1,200', which is not a plain number"),
        ([f"{row} kg" for row in range(len(Y))], "'0 kg', which is not a plain number"),
        ([f"{row}" if row % 3 == 0 else "<LOD" for row in range(len(Y))], "'<LOD'"),
        ([f"c-{row}" for row in range(len(Y))], "'x' holds text that is different in nearly every"),
        (cycled("01/02/2024", "03/02/2024"), "does not settle which is the day"),
        ([*FRAME["since"][1:], "soon"], "'soon', which is not a date"),
        (cycled([1], [2]), "row 0, column 'x' is"),
        ([-9999, *range(1, len(Y))], "-9999.*na=-9999.*keep"),
        (cycled(999, 1, 2, 3), "is 999, a customary fill value"),
        (np.float32(cycled(9.96921e36, 1, 2)), "fill value"),
    ],
)
def test_a_column_is_never_guessed_into_a_wrong_type(cells, message):
    with pytest.raises(InvalidInput, match=message):
        fit(FRAME.assign(x=cells))


@pytest.mark.parametrize(
    "cells",
    [cycled(0, 0, 0, 5), cycled(0, 999), cycled(99999, 40000, 0, 900), cycled(-99, -60, -20)],
)
def test_a_spike_or_a_cap_is_data(cells):
    assert types_of(FRAME.assign(x=cells))["x"] == "number"


def test_a_fill_value_stays_missing_in_later_rows():
    filled = FRAME.fillna({"income": -9999})
    model = fit(filled, na=[-9999])
    assert (model.predict(filled)["probability"] == fit().predict(FRAME)["probability"]).all()
    assert fit(filled, keep=["income"]).schema[0].missing == 0


@pytest.mark.parametrize(
    ("parts", "others"),
    [
        (COUNTS, {"age": RANDOM.integers(20, 80, len(Y)), "bmi": RANDOM.normal(25, 3, len(Y))}),
        (COUNTS, {"crp": RANDOM.lognormal(size=len(Y))}),
        (COUNTS, {"pulse": RANDOM.integers(55, 95, len(Y))}),
        (
            PERCENT,
            {"pulse": RANDOM.normal(70, 9, len(Y)), "smokes": RANDOM.integers(2, size=len(Y))},
        ),
        (PERCENT, {"pulse": RANDOM.normal(70, 9, len(Y)), "plan": FRAME["plan"]}),
    ],
)
def test_a_covariate_is_never_taken_for_a_part(parts, others):
    X, spec = parts.assign(**others), LOGISTIC | {"geometry": "hellinger"}
    with pytest.raises(
        InvalidInput, match=f"columns {', '.join(map(repr, others))} are.*covariates"
    ):
        fit(X, spec)
    types = types_of(X, geometry="hellinger", covariates=list(others))
    assert [name for name in types if types[name] != "part"] == list(others)
    assert set(types_of(parts, geometry="hellinger").values()) == {"part"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (LOGISTIC | {"types": {"nope": "date"}}, "types names the column 'nope'"),
        (LOGISTIC | {"types": {"income": "part"}}, "needs a compositional geometry"),
        (LOGISTIC | {"covariates": ["plan"]}, "needs a compositional geometry"),
        (LOGISTIC | {"missing": "error"}, "column 'income' is missing"),
        ({"kind": "pca"}, "'plan'.*only if the spec's types"),
    ],
)
def test_a_spec_that_does_not_suit_the_table(spec, message):
    with pytest.raises(InvalidInput, match=message):
        fit(spec=spec)


@pytest.mark.parametrize(
    "leak",
    [Y + RANDOM.normal(0, 0.01, len(Y)), np.where(Y, "closed", "open"), np.where(Y, 1, np.nan)],
)
def test_a_column_that_gives_the_outcome_away(leak):
    noise = pd.DataFrame(RANDOM.normal(size=(len(Y), 60))).add_prefix("n")
    assert "'late' all but determines" in fit(noise.assign(late=leak)).warnings[0]
    assert not fit().warnings


def test_rows_that_share_an_id_share_a_fold():
    subjects = np.arange(60).repeat(3)
    X = RANDOM.normal(size=(60, 80))[subjects] + RANDOM.normal(0, 0.05, (180, 80))
    y = subjects % 2

    def auc(**options):
        return chartwise.fit(LOGISTIC, X, y, **options).summary()["validation"]["auc"]

    assert auc() > 0.9
    assert auc(ids=subjects) < 0.7
    assert auc(ids=subjects, groups=np.arange(180)) < 0.7


def test_labels_that_differ_only_in_unicode_form_are_one():
    y = np.where(Y, "sí", "no").astype(object)
    y[::2] = [normalize("NFD", label) for label in y[::2]]
    model = chartwise.fit(LOGISTIC, FRAME, y)
    assert model.predict(FRAME)["classes"] == ("no", "sí")
    assert model.evaluate(FRAME, y)["brier"] == pytest.approx(fit().evaluate(FRAME, Y)["brier"])
