import json

import numpy as np
import pytest

import chartwise
from chartwise_service.ui.formats import percent
from chartwise_service.ui.trial import pasted_row, typed_row
from tests.service.running import CHART, labelled_rows
from tests.service.ui.browsing import HOSTILE
from tests.service.ui.trying import try_row

pytestmark = pytest.mark.setups("folder")
NAMES = ["k__A;g__b", "otu 2", "c"]


@pytest.fixture(scope="module")
def model():
    return chartwise.fit(
        {"kind": "pca"}, labelled_rows()["X"], features=NAMES, set_aside=["sample"]
    )


@pytest.mark.parametrize(
    "text",
    [
        "1.5\t0\t30",
        "1.5, 0, 30\r\n",
        "1,5;0;30",
        "1.5  0 30",
        "1,5\r\n0\r\n30\r\n",
        "c\tsample\tk__A;g__b\r\n30\ts1\t1,5\r\n",
        "k__A;g__b,otu 2,c\n1.5,0,30",
        "k__A;g__b = 1.5\n\nC = 30",
        "c\t30\r\nk__A;g__b\t1,5\r\notu 2\t0",
        "c: 30\nk__A;g__b: 1.5",
        "otu 2 0\nc 3e1\nk__A;g__b 1.5",
        " [1.5, 0, 30]",
        "[[1.5, 0, 30]]",
        '{"c": 30, "k__A;g__b": 1.5}',
        '{"X": [[30, 1.5]], "features": ["c", "k__A;g__b"], "ids": ["a"]}',
    ],
)
def test_a_row_means_the_same_however_it_is_pasted(model, text):
    trial = try_row(model, pasted_row(model, text), "zero", "error")

    np.testing.assert_allclose(trial.projection["scores"], model.project([[1.5, 0, 30]])["scores"])
    assert trial.ignored == []


@pytest.mark.parametrize(("text", "value"), [("c = 30", 30), ("c\t0,5", 0.5), ("c\t1 200", 1200)])
def test_one_named_value_is_a_row(model, text, value):
    assert pasted_row(model, text).values.tolist() == [[value]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" \n", "empty"),
        ("1 2", "takes 3 columns"),
        ("[[1, 2, 3], [4, 5, 6]]", "2 rows"),
        ("c = 1", "lacks the columns"),
        ("c = 1\nc = 2", "'c'"),
        ("1,many,3", "many"),
        ("[1, 2, }", "JSON"),
        ("[1e999, 2, 3]", "range|number"),
    ],
)
def test_a_wrong_row_is_refused_with_its_cause(model, text, words):
    with pytest.raises(chartwise.ChartwiseError, match=words):
        try_row(model, pasted_row(model, text), "error", "error")


def test_an_empty_box_is_zero_only_if_asked(model):
    assert typed_row(model, ["1", "", "3"], "zero").values.tolist() == [[1, 0, 3]]
    with pytest.raises(chartwise.InvalidInput, match="otu 2"):
        try_row(model, typed_row(model, ["1", "", "3"], "error"), "error", "error")


def test_a_row_can_be_tried_by_keyboard_alone(visitor, server, name):
    server.fit(name, features=["a", "b", "c"])
    expected = server.use(name, "predict", X=[[0.6, 0.5, 0.4]])["probability"][0]
    page = visitor.page

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
            if page.locator(selector).first.evaluate("each => each === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    def enter():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    visitor.go(f"/ui?cursor={name[:-1]}")
    tab_to(".skip")
    enter()
    for link in (f"a:text-is('{name}')", "#versions th a"):
        tab_to(link)
        enter()
    tab_to("[name=cell]")
    for keys in ("0.6", "0.5", "0.4"):
        page.keyboard.type(keys)
        page.keyboard.press("Tab")
    enter()

    visitor.inspect("trial")
    assert f"Probability of class 1 {percent(expected)}" in visitor.text("#answer")
    assert "Close to the training rows" in visitor.text("#answer")
    assert (
        sum(each.value for each in server.samples("chartwise_predictions_total", model=name)) == 1
    )


@pytest.mark.parametrize(
    ("spec", "row", "words"),
    [
        (CHART, "9 9 9", "Far from the training rows"),
        (CHART | {"geometry": "simplex"}, "5 5 1", "A fallback answer"),
        (CHART | {"geometry": "simplex", "fallback": "abstain"}, "5 5 1", "The model abstains"),
        (CHART | {"support_size": 4}, "0.55 0.5 0.5", "An uncertain answer"),
        (CHART | {"dimension": 0}, "0.5 0.5 0.5", "the average of about"),
        ({"kind": "pca", "n_components": 2}, "0.5 0.5 0.5", "Not an outlier"),
        ({"kind": "pca", "n_components": 2}, "9 -9 9", "Its scores are extreme"),
    ],
)
def test_diagnostics_are_put_into_words(server, name, spec, row, words):
    server.fit(name, spec, **({"y": None} if spec["kind"] == "pca" else {}))

    assert words in server.http.post(f"/ui/models/{name}/versions/1", data={"row": row}).text


def test_a_few_counts_can_be_tried_on_2500_columns(visitor, server, name):
    counts = np.random.default_rng(0).poisson(2, (40, 2500)).tolist()
    features = [f"taxon_{number}" for number in range(2500)]
    spec = {"kind": "pca", "n_components": 10, "geometry": "hellinger"}
    server.fit(name, spec, X=counts, features=features)
    page, row = visitor.page, {"taxon_7": 60, "taxon_2499": 20, HOSTILE[0]: 20}
    scores = server.use(name, "project", X=[row], absent="zero", unknown="ignore")["scores"]

    visitor.go(f"/ui/models/{name}/versions/1")
    page.fill("#row", json.dumps(row))
    visitor.click("Try the pasted row", "button")
    assert "lacks the columns" in visitor.text("#answer")
    visitor.inspect("trial-refused")
    page.get_by_label("Count absent columns as zero").check()
    page.get_by_label("Ignore unknown columns").check()
    visitor.click("Try the pasted row", "button")

    page.get_by_text("of the model’s 2,500 columns").first.click()
    visitor.inspect("trial-wide")
    answer = visitor.text("#answer").replace("−", "-")
    for words in ("An outlier", "2,498 absent columns", "20% of the row", f"{scores[0][0]:.4g}"):
        assert words in answer
    assert len(page.content()) < 40_000
    url = f"/ui/models/{name}/versions/1"
    filled = server.http.get(f"{url}/row.csv").text.replace(",0", ",2")
    assert (
        "Component 1" in server.http.post(url, data={"row": filled}).text.partition('"answer"')[2]
    )


@pytest.mark.parametrize(
    "body", [b"", b"\xff", b"cell=nan", b"cell=1&" * 99, b"row=%00", b"row=PAR1"]
)
def test_a_form_that_no_browser_sends_is_refused(server, name, body):
    server.fit(name)

    reply = server.http.post(f"/ui/models/{name}/versions/1", content=body)

    assert reply.is_client_error
    assert reply.headers["content-type"].startswith("text/html")
