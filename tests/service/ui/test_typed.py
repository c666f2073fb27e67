"""The pages of models with categories, dates and missing values."""

import numpy as np
import pytest

import chartwise
from chartwise.data.conversion import as_table
from chartwise_service.ui.formats import percent
from chartwise_service.ui.trial import pasted_row, typed_row
from chartwise_service.ui.wording import effect_of
from tests.service.running import CHART
from tests.service.ui.browsing import HOSTILE
from tests.service.ui.trying import try_row

pytestmark = pytest.mark.setups("folder")
NAMES = ["plan", "age", "joined", "city"]
ROW = ["pay, later", None, "2024-03-05T14:30", "New York"]
LOGISTIC = {"kind": "logistic"}


def customers(n_rows=300):
    random = np.random.default_rng(0)
    plans = random.choice(["basic", "pay, later", HOSTILE[1]], n_rows).tolist()
    plans[0] = "secret"
    ages = [None if at % 10 == 0 else age for at, age in enumerate(random.normal(40, 9, n_rows))]
    days = np.datetime64("2024-01-01") + random.integers(0, 300, n_rows)
    cities = random.choice(["New York", "Oslo"], n_rows).tolist()
    X = list(map(list, zip(plans, ages, map(str, days), cities, strict=True)))
    y = [int(random.random() < (0.8 if plan == "basic" else 0.2)) for plan in plans]
    return {"X": X, "y": y, "features": NAMES}


@pytest.fixture(scope="module")
def model():
    return chartwise.fit(LOGISTIC, **customers())


@pytest.mark.parametrize(
    "text",
    [
        "pay, later\t\t2024-03-05T14:30\tNew York\r\n",
        '"pay, later",,2024-03-05 14:30,New York',
        "age\tcity\tplan\tjoined\r\n\tNew York\tpay, later\t5 Mar 2024 14:30\r\n",
        "plan = pay, later\nage =\njoined = 2024-03-05 14:30\ncity = new york",
        "plan: pay, later\nage: NA\njoined: 2024-03-05 14:30\ncity: New York",
        "plan\tpay, later\nage\t\njoined\t2024-03-05 14:30\ncity\tNew York",
        "pay, later\r\n\r\n2024-03-05 14:30\r\nNew York\r\n",
        '["pay, later", null, "2024-03-05T14:30", "New York"]',
        '{"plan": "pay, later", "age": null, "joined": "2024-03-05T14:30", "city": "New York"}',
    ],
)
def test_a_pasted_row_may_hold_text_dates_and_blanks(model, text):
    read = model.contents.schema.read

    expected = read(typed_row(model, [cell or "" for cell in ROW], "error")).X

    np.testing.assert_array_equal(read(pasted_row(model, text)).X, expected)
    assert np.isfinite(expected).tolist() == [[True, False, True, True]]


@pytest.mark.parametrize(
    "text", ["plan,age\nbasic,30", "plan,basic\nage,30", "basic\n30", "basic 30", "basic,30\n"]
)
def test_a_row_of_two_columns_is_told_from_two_pairs(text):
    table = customers()
    model = chartwise.fit(LOGISTIC, [row[:2] for row in table["X"]], table["y"], features=NAMES[:2])

    answer = model.predict(pasted_row(model, text))["probability"]

    assert answer == model.predict([["basic", 30]])["probability"]


def test_the_effect_of_a_telling_missing_value_is_not_that_of_more_of_it():
    table = customers()
    table["y"][::10] = [1] * 30
    model = chartwise.fit(CHART, **table)

    trial = try_row(model, as_table([ROW], NAMES), "error", "error")

    assert effect_of(trial, "age", 0.1) == "No value"


def test_every_type_has_its_box_and_no_rare_level_is_shown(visitor, server, name):
    server.fit(name, CHART | {"geometry": "standardized", "support_size": 100}, **customers())
    expected = server.use(name, "predict", X=[ROW])["probability"][0]
    page = visitor.page

    visitor.go(f"/ui/models/{name}/versions/1")
    assert "age number 10%" in visitor.text("#schema")
    assert "and 1 more" in visitor.text("#schema")
    assert "secret" not in page.content()
    offered = page.locator("#levels0 option").evaluate_all("all => all.map(each => each.value)")
    assert set(offered) == {"basic", "pay, later", HOSTILE[1]}
    for label, value in (
        ("plan", "pay, later"),
        ("joined (UTC)", "2024-03-05"),
        ("time of day", "14:30"),
        ("city", "New York"),
    ):
        page.get_by_label(label).fill(value)
    visitor.click("Try this row", "button")

    visitor.inspect("trial-typed")
    for words in (percent(expected), "1 missing value filled in", "plan Its value class 0"):
        assert words in visitor.text("#answer")
    assert page.get_by_label("time of day").input_value() == "14:30"


@pytest.mark.parametrize(
    ("cells", "said", "unsaid"),
    [
        (["basic", "40", "2024-06-01", "Oslo"], "Within the range", "missing value"),
        (["basic", "", "2024-06-01", "Oslo"], "1 missing value filled in", "Unlike"),
        (["gold", "40", "2024-06-01", "Oslo"], "1 unseen level", "Far from"),
        (["basic", "40", "", "Oslo"], "No training row lacked", "Far from"),
        (["gold", "4000", "2024-06-01", "Oslo"], "Far from the training rows", "neighbours"),
    ],
)
def test_findings_give_the_cause(server, name, cells, said, unsaid):
    server.fit(name, LOGISTIC, **customers())

    page = server.http.post(f"/ui/models/{name}/versions/1", data={"cell": cells}).text

    answer = page.partition('id="answer"')[2].partition("</section>")[0]
    assert said in answer
    assert unsaid not in answer


@pytest.mark.parametrize("n_more", [0, 5000])
def test_the_blank_row_and_the_commands_suit_the_types(visitor, server, name, tmp_path, n_more):
    table, more = customers(60), np.random.default_rng(0).poisson(2, (60, n_more)).tolist()
    X = [[*extra, *row[:1], *row[2:]] for extra, row in zip(more, table["X"], strict=True)]
    features = [*(f"n{at}" for at in range(n_more)), "plan", "joined", "city"]
    server.fit(name, CHART | {"missing": "error"}, X=X, y=table["y"], features=features)
    url = f"/ui/models/{name}/versions/1"

    reply = server.http.post(url, data={"row": server.http.get(f"{url}/row.csv").text})

    assert "Predicted class" in reply.text
    assert "2 categories, 1 date" in reply.text
    assert "New York" in reply.text.partition('id="schema"')[2]
    visitor.go(f"/ui/models/{name}/calibration")
    assert visitor.run_commands("main", tmp_path)[0]["diagnostics"]["unseen"] == [0]
