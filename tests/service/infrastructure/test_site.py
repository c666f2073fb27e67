import json
import subprocess

import pytest

from tests.components import eventually
from tests.service.running import COMMAND, environment, expect, expect_problem, labelled_rows

pytestmark = pytest.mark.setups("folder")


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example", "evil@localhost", "["])
def test_a_foreign_host_is_refused(server, host):
    expect_problem(403, "foreign_host", server.http.get("/v1/models", headers={"Host": host}))


@pytest.mark.parametrize("origin", ["https://evil.example", "null", "http://127.0.0.1:1"])
def test_a_foreign_origin_is_refused(server, origin):
    expect_problem(403, "foreign_origin", server.http.get("/v1/models", headers={"Origin": origin}))


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:9"])
def test_the_services_own_pages_are_answered(server, host):
    expect(200, server.http.get("/v1/models", headers={"Host": host, "Origin": f"http://{host}"}))


@pytest.mark.parametrize("probe", ["/healthz", "/readyz"])
def test_probes_answer_head_as_they_answer_get(server, probe):
    head, get = server.http.head(probe), server.http.get(probe)

    assert (head.status_code, head.content) == (200, b"")
    assert head.headers["Content-Length"] == get.headers["Content-Length"]


def test_without_keys_it_refuses_to_listen_beyond_loopback(tmp_path):
    settings = environment({"host": "0.0.0.0", "data_dir": tmp_path})
    result = subprocess.run([*COMMAND, "serve"], env=settings, capture_output=True, text=True)

    assert result.returncode == 1
    assert "CHARTWISE_API_KEYS" in result.stderr


def test_wrong_routes_and_methods_get_problem_documents(server):
    assert "/docs" in expect_problem(404, "not_found", server.http.get("/v1/nothing"))
    wrong_method = server.http.get("/v1/models/any/predict")
    assert "POST" in expect_problem(405, "method_not_allowed", wrong_method)
    expect_problem(405, "method_not_allowed", server.http.post("/v1/models"))
    expect_problem(422, "invalid_name", server.http.get("/v1/models/Capital"))
    assert "limit" in expect(422, server.http.get("/v1/models?limit=0"))["detail"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("DELETE", "aliases/production?dry_run=true", None),
        ("POST", "erasures?version=2", {"ids": ["a"]}),
        ("PUT", "monitoring?version=2", {"retention": 1}),
        ("GET", "versions/1/artifact?version=2", None),
    ],
)
def test_a_parameter_that_a_route_lacks_stops_the_request(server, name, method, path, body):
    server.fit(name)

    reply = server.http.request(method, f"/v1/models/{name}/{path}", json=body)

    assert "no query parameters" in expect(422, reply)["detail"]
    assert server.http.get(f"/v1/models/{name}").json()["aliases"] == {"production": 1}


def test_json_is_never_passed_off_as_another_format(server, name):
    server.fit(name)
    server.use(name, "evaluate", **labelled_rows())
    url, csv = f"/v1/models/{name}", {"Accept": "text/csv"}

    for reply in (
        server.http.post(f"{url}/evaluate", json=labelled_rows(), headers=csv),
        server.http.get(f"{url}/calibration", headers=csv),
    ):
        assert "application/json" in expect_problem(406, "not_acceptable", reply)
    expect(200, server.http.get(url, headers={"Accept": "text/html,*/*;q=0.8"}))


def test_a_body_past_the_limit_is_refused_with_or_without_its_length(start):
    server = start(max_body_bytes=1000)
    body = json.dumps({"X": [[1, 2]] * 500}).encode()

    for content in (body, iter([body[:900], body[900:]])):
        reply = server.http.post("/v1/geometry/distances", content=content)
        assert "1,000" in expect_problem(413, "body_too_large", reply)


def test_requests_and_predictions_are_counted_in_bounded_series(server, name):
    route = {"route": "/v1/models/{name}/predict", "method": "POST", "status": "200"}
    before = sum(each.value for each in server.samples("chartwise_http_requests_total", **route))
    server.fit(name)
    server.use(name, "predict", X=[[0.5, 0.5, 0.5]] * 3)
    server.http.get(f"/{name}")

    assert server.samples("chartwise_http_requests_total", **route)[0].value == before + 1
    (sample,) = server.samples("chartwise_predictions_total", model=name)
    assert (sample.labels["version"], sample.labels["status"], sample.value) == (
        "1",
        "converged",
        3,
    )
    server.http.delete(f"/v1/models/{name}?force=true")
    eventually(lambda: name not in server.http.get("/metrics").text)


def test_the_log_is_json_and_tells_of_changes_and_refusals(server, name):
    server.fit(name)
    server.http.get(f"/v1/models/{name}/versions/7")

    assert name in [event["model"] for event in server.events("version created")]
    eventually(lambda: any(name in event["path"] for event in server.events("request")))
    assert all("level" in json.loads(line) for line in server.log_file.read_text().splitlines())
