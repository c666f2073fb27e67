import base64
import threading
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.components import eventually
from tests.service.running import Server, expect_problem
from tests.service.ui.browsing import Visitor

KEYS = {scope: f"dummy:{scope}-secret" for scope in ("read", "predict", "manage")}
VERSION = "/ui/models/keyed/versions/1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    keys = ",".join(f"{scope}:{key}" for scope, key in KEYS.items())
    settings = {"data_dir": folder / "data", "api_keys": keys, "log_level": "debug"}
    with closing(Server(folder / "log", **settings)) as server:
        server.http.headers["Authorization"] = f"Bearer {KEYS['manage']}"
        server.fit("keyed", {"kind": "discriminant"})
        del server.http.headers["Authorization"]
        yield server


@pytest.fixture
def sign_in(page, server):
    """Opens a window whose user answers the browser's prompt with a key."""

    def sign_in(scope):
        credentials = {"username": "anyone", "password": KEYS[scope]}
        return Visitor(page.context.browser.new_page(http_credentials=credentials), server)

    return sign_in


def test_a_read_key_sees_the_pages_and_is_told_what_needs_more(sign_in, server, tmp_path):
    visitor = sign_in("read")
    visitor.go("/")
    visitor.click("keyed")
    visitor.click("Version 1")

    visitor.inspect("version-read-key")
    sources = [image.get_attribute("src") for image in visitor.page.locator("#plots img").all()]
    assert len(sources) == 2 and "/reliability" in sources[0] and "/roc" in sources[1]
    assert "scope predict" in visitor.text("#try")
    assert "scope manage" in visitor.text("#withheld")
    visitor.click("Calibration")
    for _ in ("predict", "outcome"):
        visitor.run_commands("#empty", tmp_path, CHARTWISE_API_KEY=KEYS["predict"])
        visitor.page.reload()
    visitor.inspect("calibration-read-key")
    assert visitor.page.locator("figure img").count() == 4
    encoded = base64.b64encode(f"anyone:{KEYS['read']}".encode()).decode()
    for secret in ("secret", encoded):
        assert secret not in server.log_file.read_text() + visitor.page.content()


def test_a_larger_key_can_take_over_to_try_rows_and_see_every_plot(visitor):
    typed = [KEYS["read"], KEYS["manage"]]
    browser = visitor.page.context.new_cdp_session(visitor.page)

    def answer_prompt(event):
        answer = {"response": "ProvideCredentials", "username": "me", "password": typed.pop(0)}
        reply = {"requestId": event["requestId"], "authChallengeResponse": answer}
        browser.send("Fetch.continueWithAuth", reply)

    def carry_on(event):
        browser.send("Fetch.continueRequest", {"requestId": event["requestId"]})

    browser.on("Fetch.authRequired", answer_prompt)
    browser.on("Fetch.requestPaused", carry_on)
    browser.send("Fetch.enable", {"handleAuthRequests": True})
    visitor.go(VERSION)
    visitor.page.locator("#withheld a").click()
    visitor.page.wait_for_url("**?scope=manage#plots")
    assert typed == []
    browser.send("Fetch.disable")
    for box in visitor.page.locator("[name=cell]").all():
        box.fill("0.9")
    visitor.click("Try this row", "button")

    visitor.inspect("version-manage-key")
    assert "Predicted class 1" in visitor.text("#answer")
    assert visitor.page.locator("#plots img").count() > 1


@pytest.mark.parametrize("header", ["", "Basic", "Basic \xff", "Basic YTpi", "Basic YQ"])
def test_without_a_valid_key_the_browser_is_asked_for_one(server, header):
    reply = server.http.get("/ui", headers={"Authorization": header.encode("latin-1")})

    assert reply.status_code == 401
    assert reply.headers["www-authenticate"].startswith("Basic ")
    assert "as the password" in reply.text


def test_a_small_key_gets_no_further_by_address(server):
    read = ("", KEYS["read"])

    assert server.http.get(f"{VERSION}/plots/regions", auth=read).status_code == 403
    assert server.http.post(VERSION, data={"row": "1 2 3"}, auth=read).status_code == 403
    assert server.http.get(f"{VERSION}?scope=predict", auth=read).status_code == 401


def test_the_api_takes_no_password(server):
    for path in ("/v1/models", "/v1/models/keyed/versions/1/artifact", "/v2/models/keyed"):
        reply = server.http.get(path, auth=("", KEYS["manage"]))
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    reply = server.http.delete("/v1/models/keyed?force=true", auth=("", KEYS["manage"]))
    expect_problem(401, "unauthenticated", reply)


def test_another_site_cannot_use_a_signed_in_browser(sign_in, server, tmp_path):
    (tmp_path / "index.html").write_text(
        f'<img src="{server.url}{VERSION}/plots/regions">'
        f'<form method="post" action="{server.url}{VERSION}"><button name="row" value="1 2 3">'
    )
    visitor = sign_in("manage")
    visitor.go(VERSION)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        visitor.page.goto(f"http://127.0.0.1:{site.server_port}/")
        assert visitor.page.evaluate("document.images[0].naturalWidth") == 0
        visitor.click("", "button")
        visitor.page.context.close()
        site.shutdown()

    eventually(lambda: "foreign_origin" in [event["code"] for event in server.events("request")])
