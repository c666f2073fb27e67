import hashlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise_service.codecs.media import NPY
from tests.service.running import CHART, expect, expect_problem, labelled_rows, new_name

ROW = [[0.9, 0.5, 0.5]]


def test_a_fit_returns_its_version(server, name):
    version = server.fit(name, features=["a", "b", "c"], description="First\x00try")

    assert (version["model"], version["version"], version["kind"]) == (name, 1, "chart")
    assert (version["features"], version["n_rows"]) == (["a", "b", "c"], 60)
    assert (version["aliases"], version["description"]) == (["production"], "First\x00try")
    assert version["spec"]["kernel"] == "gaussian"
    for ref in ("1", "production", "latest"):
        assert server.http.get(f"/v1/models/{name}/versions/{ref}").json() == version


def test_each_version_answers_as_itself(server, name):
    rows = labelled_rows()
    server.fit(name, **rows)
    second = server.fit(name, X=rows["X"], y=[1 - label for label in rows["y"]])

    one, two, again = (server.use(name, "predict", {"version": n}, X=ROW) for n in (1, 2, 1))
    assert [reply["version"] for reply in (one, two, again)] == [1, 2, 1]
    assert one == again == server.use(name, "predict", X=ROW)
    assert two["probability"][0] == pytest.approx(1 - one["probability"][0])
    assert second["aliases"] == []


def test_concurrent_fits_get_distinct_versions_and_a_repeat_adds_none(server, name):
    def fit(seed):
        body = {"spec": CHART, **labelled_rows(seed=seed)}
        headers = {"Idempotency-Key": f"fit-{seed}"}
        reply = server.http.post(f"/v1/models/{name}/versions", json=body, headers=headers)
        return expect(201, reply)["version"]

    with ThreadPoolExecutor(12) as threads:
        numbers = list(threads.map(fit, [*range(8), 0, 0, 1, 1]))

    assert sorted(numbers[:8]) == list(range(1, 9))
    assert numbers[8:] == [numbers[0], numbers[0], numbers[1], numbers[1]]
    assert fit(3) == numbers[3]
    model = server.http.get(f"/v1/models/{name}").json()
    assert (model["n_versions"], model["aliases"]) == (8, {"production": 1})


def test_an_idempotency_key_belongs_to_one_request(server, name):
    def upload(first_cell):
        table = f"a,b,y\n{first_cell},2,0\n2,1,1\n3,5,0\n4,4,1\n"
        return server.http.post(
            f"/v1/models/{name}/versions",
            files={"file": ("table.csv", table)},
            data={"spec": '{"kind": "pca"}', "target": "y"},
            headers={"Idempotency-Key": "upload"},
        )

    assert upload("text").status_code == 422
    assert expect(201, upload(1))["version"] == expect(201, upload(1))["version"] == 1
    expect_problem(409, "idempotency_key_reused", upload(7))


def test_the_same_request_gives_the_same_digest(server, name):
    first, second = server.fit(name), server.fit(name)
    assert first["digest"] == second["digest"]

    expect(204, server.http.delete(f"/v1/models/{name}/versions/2"))
    assert server.http.get(f"/v1/models/{name}/versions/1/artifact").status_code == 200


def test_lists_come_in_pages(server, name):
    for _ in range(3):
        server.fit(name)
    server.fit(new_name())

    first = server.http.get(f"/v1/models/{name}/versions", params={"limit": 2}).json()
    rest = server.http.get(f"/v1/models/{name}/versions", params={"cursor": first["next"]}).json()
    assert [item["version"] for item in first["items"] + rest["items"]] == [1, 2, 3]
    assert rest["next"] is None
    assert "summary" not in first["items"][0]

    head = server.http.get("/v1/models", params={"limit": 1}).json()
    tail = server.http.get("/v1/models", params={"cursor": head["next"], "limit": 1000}).json()
    names = [item["model"] for item in head["items"] + tail["items"]]
    assert name in names
    assert len(names) == len(set(names))


def test_deletion_needs_force_for_what_is_aliased_and_never_frees_a_number(server, name):
    server.fit(name)
    server.fit(name)
    url = f"/v1/models/{name}"

    assert "production" in expect_problem(409, "alias_in_use", server.http.delete(url))
    expect_problem(409, "alias_in_use", server.http.delete(f"{url}/versions/1"))
    expect(204, server.http.delete(f"{url}/versions/2"))
    gone = server.http.post(f"{url}/predict?version=2", json={"X": ROW})
    expect_problem(404, "version_not_found", gone)

    expect(204, server.http.delete(url, params={"force": "true"}))
    expect_problem(404, "model_not_found", server.http.get(url))
    expect_problem(404, "model_not_found", server.http.post(f"{url}/predict", json={"X": ROW}))
    again = server.fit(name)
    assert (again["version"], again["aliases"]) == (3, ["production"])


def test_an_exported_version_gives_the_same_answers_in_python_and_after_import(server, name):
    version = server.fit(name, features=["a", "b", "c"])
    rows = labelled_rows(seed=1)["X"]
    served = server.use(name, "predict", X=rows)

    artifact = server.http.get(f"/v1/models/{name}/versions/1/artifact").content
    assert hashlib.sha256(artifact).hexdigest() == version["digest"]
    local = chartwise.load(io.BytesIO(artifact)).predict(rows)
    np.testing.assert_array_equal(local["probability"], served["probability"])

    copy = new_name()
    zipped = {"Content-Type": "application/zip"}
    reply = server.http.post(f"/v1/models/{copy}/artifacts", content=artifact, headers=zipped)
    assert expect(201, reply)["digest"] == version["digest"]
    assert server.use(copy, "predict", X=rows) == served | {"model": copy}

    reply = server.http.post(f"/v1/models/{copy}/artifacts", content=artifact[:-40], headers=zipped)
    expect_problem(422, "invalid_artifact", reply)
    assert server.http.get(f"/v1/models/{copy}").json()["n_versions"] == 1


@pytest.mark.setups("folder")
def test_a_fitted_array_comes_in_any_format_under_its_columns_names(server, name):
    server.fit(name, {"kind": "pca", "n_components": 2}, features=["a", "b", "c"])

    def get(media_type, **query):
        url = f"/v1/models/{name}/versions/1/fitted"
        return server.http.get(url, params=query, headers={"Accept": media_type})

    def table(array):
        return pd.read_csv(io.StringIO(get("text/csv", array=array).text))

    fitted = expect(200, get("*/*"))
    assert get("*/*", array="center").json() == {"center": fitted["center"]}
    assert np.load(io.BytesIO(get(NPY, array="scores").content)).tolist() == fitted["scores"]
    assert table("components").columns.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(table("components"), fitted["components"])
    assert table("center")["column"].tolist() == ["a", "b", "c"]
    assert "'scores'" in expect_problem(406, "not_acceptable", get("text/csv"))
    assert "'scores'" in expect_problem(422, "unknown_array", get("text/csv", array="score"))
