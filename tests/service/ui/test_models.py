import numpy as np
import pytest

from tests.service.running import CHART, expect, labelled_rows
from tests.service.ui.browsing import HOSTILE, Visitor

pytestmark = pytest.mark.setups("folder")
PCA = {"kind": "pca", "n_components": 2}


def test_an_empty_service_says_how_to_fit_a_model(start, page, tmp_path):
    visitor = Visitor(page, start())
    visitor.go("/")
    assert page.url.endswith("/ui")
    visitor.inspect("models-empty")

    visitor.run_commands("main", tmp_path)

    page.reload()
    assert "first logistic production → 1" in visitor.text("#models")


@pytest.mark.setups("folder", "shared")
def test_a_model_shows_its_versions_and_where_its_aliases_have_been(visitor, server, name):
    for _ in range(3):
        server.fit(name, PCA, description=HOSTILE[1], y=None)
    expect(200, server.promote(name, 2))
    expect(200, server.promote(name, 3, "trial"))
    expect(204, server.http.delete(f"/v1/models/{name}/aliases/trial"))
    expect(204, server.http.delete(f"/v1/models/{name}/versions/1"))

    visitor.go(f"/ui/models/{name}")

    visitor.inspect("model")
    assert visitor.page.locator("#versions th a").all_inner_texts() == ["Version 3", "Version 2"]
    assert HOSTILE[1] in visitor.text("#versions")
    assert [
        " ".join(move.split()) for move in visitor.page.locator("#history dd").all_inner_texts()
    ] == [
        "trial removed from version 3",
        "trial given to version 3",
        "production moved from version 1 (deleted) to version 2",
        "production given to version 1 (deleted)",
    ]
    visitor.click("Version 3")
    assert "production moved" not in visitor.text("#history")
    assert "trial removed" in visitor.text("#history")


def test_long_lists_are_paged(start, page):
    visitor = Visitor(page, server := start())
    for number in range(26):
        server.fit(f"m{number:02}", PCA, y=None)
        server.fit("m00", PCA, y=None)

    visitor.go("/ui")
    assert page.locator("#models tbody tr").count() == 25
    visitor.click("More models")
    assert page.locator("#models th a").all_inner_texts() == ["m25"]
    visitor.click("First page")
    visitor.click("m00")
    assert page.locator("#versions th a").first.inner_text() == "Version 27"
    visitor.click("Older versions")
    assert page.locator("#versions th a").all_inner_texts() == ["Version 2", "Version 1"]


def test_a_job_shows_before_its_model_has_a_version(start, page):
    visitor = Visitor(page, server := start(fit_workers=0))
    body, headers = {"spec": CHART} | labelled_rows(), {"Prefer": "respond-async"}
    job = expect(202, server.http.post("/v1/models/soon/versions", json=body, headers=headers))

    visitor.go("/ui")
    visitor.click("soon")

    visitor.inspect("model-job")
    assert f"Fit of soon {job['id']} Queued" in visitor.text("#jobs")


def test_users_text_stays_text_on_every_page(visitor, server, name, tmp_path):
    rows = labelled_rows(200, 4)
    rows["y"] = [HOSTILE[label] for label in rows["y"]]
    spec = CHART | {"support_size": [20, 60], "positive": HOSTILE[1]}
    version = server.fit(name, spec, **rows, features=HOSTILE, description=" ".join(HOSTILE))

    visitor.go(f"/ui?cursor={name[:-1]}")
    visitor.inspect("hostile-models")
    visitor.click(name)
    visitor.click("Version 1")
    for box in visitor.page.locator("[name=cell]").all():
        box.fill("0.5")
    visitor.click("Try this row", "button")

    visitor.inspect("hostile-version")
    assert f"Probability of class {HOSTILE[1]}" in visitor.text("#answer")
    assert "{{ 7 * 7 }}" in visitor.text("#facts")
    validation = version["summary"]["validation"]
    for loss in (validation["brier"], *validation["baselines"].values()):
        assert f"{loss:.3f}" in visitor.text("#validation")
    visitor.click("Calibration")
    assert visitor.run_commands("#empty", tmp_path)[0]["recorded"]
    visitor.page.reload()
    assert visitor.run_commands("#empty", tmp_path)[0]["accepted"] == 1
    visitor.page.reload()
    visitor.inspect("hostile-calibration")


@pytest.mark.parametrize(
    ("spec", "target", "expected"),
    [
        ({"kind": "linear"}, "number", "Always the mean"),
        ({"kind": "logistic"}, "noise", "shows no clear skill"),
        ({"kind": "discriminant"}, "three", "top"),
        ({"kind": "eof"}, None, "Explained variance"),
        ({"kind": "dineof"}, None, "gap_share"),
        ({"kind": "spca", "n_features": 3}, "number", "n_selected 3"),
        ({"kind": "ispca"}, "three", "Explained variance"),
        ({"kind": "pca", "dual": True, "n_components": 2}, None, "dual true"),
        (
            {"kind": "pipeline", "steps": [PCA, {"kind": "logistic"}]},
            "three",
            "Step 1 kind logistic",
        ),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else "",
)
def test_every_kind_has_its_pages_and_answers_a_row(visitor, server, name, spec, target, expected):
    random = np.random.default_rng(0)
    X = random.normal(size=(90, 2)) @ random.normal(size=(2, 5)) + random.normal(0, 0.3, (90, 5))
    targets = {"number": X[:, 0] + 2 * X[:, 1], "noise": np.arange(90) % 2}
    targets["three"] = np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    version = server.fit(name, spec, X=X.tolist(), y=target and targets[target].tolist())
    row = "\t".join(["0.25"] * version["n_features"])

    if "predict" in version["operations"]:
        server.use(name, "predict", X=X[:2].tolist(), ids=["a", "b"])
        server.use(name, "outcomes", ids=["a"], y=targets[target][:1].tolist())
    assert server.http.get(f"/ui/models/{name}/calibration").status_code == 200
    visitor.go(f"/ui/models/{name}/versions/production")
    visitor.page.locator("#row").evaluate("(box, row) => box.value = row", row)
    with visitor.page.expect_navigation():
        visitor.page.locator("#row").evaluate("box => box.form.submit()")

    visitor.inspect(f"version-{spec['kind']}", audit=spec["kind"] == "pipeline")
    assert expected in visitor.text()
    assert visitor.page.locator("#answer .value").count() > 0
    listed = expect(200, server.http.get(f"/v1/models/{name}/versions/1/plots"))["items"]
    assert visitor.page.locator("#plots img").count() == len(listed)


def test_a_version_without_validation_says_how_to_judge_it(visitor, server, name, tmp_path):
    server.fit(name, features=["a", "b", "c"])
    (tmp_path / "labelled.csv").write_text("a,b,c,y\n0.2,0.5,0.5,0\n0.9,0.5,0.5,1\n")

    visitor.go(f"/ui/models/{name}/versions/1")

    assert visitor.run_commands("#validation", tmp_path)[0]["n"] == 2


def test_a_version_with_a_damaged_artifact_still_has_its_page(start, page, tmp_path):
    (server := start()).fit("damaged", PCA, y=None)
    server.stop()
    for artifact in tmp_path.rglob("*.zip"):
        artifact.write_bytes(b"damaged")
    visitor = Visitor(page, start(wait_until_ready=False))

    visitor.go("/ui/models/damaged/versions/1")

    visitor.inspect("version-damaged")
    assert "does not match its digest" in visitor.text()
    assert "Explained variance" in visitor.text()


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/ui/nothing", 404, "no page at this address"),
        ("/ui/assets/nothing.css", 404, "no page at this address"),
        ("/ui/models/absent", 404, "There is no model"),
        ("/ui/models/{}/versions/9", 404, "its latest is 1"),
        ("/ui/models/{}/versions/1/plots/nothing", 404, "it offers"),
        ("/ui/models/%3Cb%3Ebold", 422, "&lt;b&gt;bold"),
        ("/ui/models/{}?cursor=x", 422, "cursor"),
        ("/ui/models/{}/calibration?range=year", 422, "range"),
        ("/ui/models/{}/calibration?since=2030-01-02&until=2030-01-01", 422, "swap them"),
        ("/ui/models/{}/calibration?since=0001-01-01T00:00%2B05:00", 422, "out of range"),
        ("/ui/models/{}/calibration/reliability", 404, "no figure"),
    ],
)
def test_errors_are_pages(server, name, path, status, words):
    server.fit(name, PCA, y=None)

    reply = server.http.get(path.format(name))

    assert (reply.status_code, reply.headers["content-type"]) == (
        status,
        "text/html; charset=utf-8",
    )
    assert words in reply.text
    assert "default-src 'none'" in reply.headers["content-security-policy"]


def test_an_error_page_leads_back(visitor):
    visitor.go("/ui/models/absent", 404)
    visitor.inspect("error")
    visitor.click("list of models")
    assert visitor.text("h1") == "Models"


def test_probabilities_that_validation_does_not_bear_out_are_flagged(server, name):
    for spec, flagged in (({"kind": "discriminant"}, True), ({"kind": "logistic"}, False)):
        version = server.fit(name, spec, **labelled_rows(150, 90))["version"]

        page = server.http.get(f"/ui/models/{name}/versions/{version}").text

        assert ("Too sure of its answers" in page) == flagged
