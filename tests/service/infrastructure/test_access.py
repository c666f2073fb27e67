import re
from contextlib import closing

import pytest

from chartwise import InvalidInput
from chartwise_service.infrastructure.keys import Keys
from tests.components import free_port
from tests.service.routes import every_route
from tests.service.running import Server, expect, expect_problem, run

SCOPES = ("read", "predict", "manage")
KEYS = {scope: f"dummy-secret-{number}" for number, scope in enumerate(SCOPES)}
SETTING = ",".join(f"{scope}:{key}" for scope, key in KEYS.items())
# Stated here apart from the routes, so that a route with too loose a contract fails.
OPEN = r"/(|ui/assets.*|healthz|readyz|docs.*|openapi\.json|v2/health/\w+)"
USES = (
    r".*/(predict|project|reconstruct|impute|simulate|evaluate"
    r"|outcomes|infer|inspect|geometry/\w+)"
)
TRIES_ROW = "/ui/models/x/versions/x"
SHOWS_ROWS = r".*/(fitted|artifact|predictions)"


def least_scope(method, path):
    if method == "POST" and (re.fullmatch(USES, path) or path == TRIES_ROW):
        return "predict"
    if method not in ("GET", "HEAD") or re.fullmatch(SHOWS_ROWS, path):
        return "manage"
    return None if re.fullmatch(OPEN, path) else "read"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    settings = {"api_keys": SETTING, "log_level": "debug", "metrics_port": free_port()}
    with closing(Server(folder / "log", data_dir=folder / "data", **settings)) as server:
        yield server


def test_every_route_needs_its_scope_and_no_key_is_ever_shown(server):
    routes = [(method, re.sub(r"{[^}]+}", "x", path)) for method, path in every_route()]
    shown = []
    assert len(routes) > 30
    for method, path in routes:
        needed = least_scope(method, path)
        for scope, key in {"none": None, "wrong": "dummy-secret-9", **KEYS}.items():
            reply = server.http.request(method, path, headers=key and bearer(key))
            shown += [reply.text, str(reply.headers)]
            refusal = reply.status_code if reply.status_code in (401, 403) else None
            if needed is None:
                expected = None
            elif scope not in SCOPES:
                expected = 401
            else:
                expected = 403 if SCOPES.index(scope) < SCOPES.index(needed) else None
            assert refusal == expected, (method, path, scope)
            assert reply.status_code != 500
            assert ("WWW-Authenticate" in reply.headers) == (refusal == 401)

    server.http.get("/v1/models", params={"key": KEYS["read"]})
    shown += [server.http.get("/metrics", headers=bearer(KEYS["read"])).text]
    assert "dummy-secret" not in "".join([*shown, server.log_file.read_text()])


@pytest.mark.parametrize("given", ["Bearer", "Bearer dummy-secret-", "Bearer read:dummy-secret-0"])
def test_a_key_must_match_whole(server, given):
    reply = server.http.get("/v1/models", headers={"Authorization": given})
    expect_problem(401, "unauthenticated", reply)


def test_with_keys_any_host_name_is_served_and_the_metrics_port_is_open(server):
    expect(200, server.http.get("/v1/models", headers=bearer(KEYS["read"]) | {"Host": "models"}))
    metrics = server.http.get(f"http://127.0.0.1:{server.settings['metrics_port']}/")
    assert "chartwise_http_requests_total" in metrics.text


@pytest.mark.parametrize("setting", ["dummy-secret", "dummy-secret:read", "read:", "read:a,b"])
def test_a_malformed_key_is_refused_without_being_quoted(setting):
    with pytest.raises(InvalidInput, match="scope:key") as raised:
        Keys(setting)
    assert "dummy-secret" not in str(raised.value)


def test_a_malformed_key_stops_the_server(tmp_path):
    result = run("serve", api_keys="admin:dummy-secret", data_dir=tmp_path, port=0)

    assert result.returncode == 1
    assert "scope:key" in result.stderr
    assert "dummy-secret" not in result.stderr


def test_a_route_that_has_answered_still_needs_its_key(server):
    body = {"X": [[1, 2], [2, 1]]}
    for key, status in ((KEYS["predict"], 200), (KEYS["read"], 403), ("wrong", 401)) * 2:
        expect(status, server.http.post("/v1/geometry/distances", json=body, headers=bearer(key)))
