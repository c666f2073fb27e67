import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from tests.service.running import fit_body
from tests.service.ui.browsing import Visitor

pytestmark = pytest.mark.setups("folder")
PREFIX = "/team/charts"


@pytest.fixture
def proxy(server):
    """Serves the service under the prefix, and nothing beside it."""
    added = {}

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{PREFIX}/"):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url, headers = server.url + self.path.removeprefix(PREFIX), dict(self.headers) | added
            reply = server.http.request(self.command, url, headers=headers, content=body)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{site.server_port}{PREFIX}", added=added)
        site.shutdown()


@pytest.mark.parametrize("added", [{}, {"X-Forwarded-Prefix": PREFIX}], ids=["silent", "telling"])
def test_pages_and_docs_work_under_a_prefix(page, server, proxy, name, added):
    server.fit(name, {"kind": "logistic"})
    proxy.added |= added
    visitor = Visitor(page, proxy)

    visitor.go("/")
    assert page.url == f"{proxy.url}/ui"
    visitor.go(f"/ui/models/{name}/")
    visitor.click("Version 1")
    for box in page.locator("[name=cell]").all():
        box.fill("0.9")
    visitor.click("Try this row", "button")
    assert "Predicted class 1" in visitor.text("#answer")
    visitor.inspect("proxied", audit=False)
    visitor.click("Calibration")
    visitor.click("Show", "button")
    visitor.go("/ui/no/such/page", 404)
    visitor.click("API")
    page.get_by_text("Answer while the process is alive.").click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/healthz") as tried:
        page.get_by_role("button", name="Execute").click()
    assert (tried.value.url, tried.value.status) == (f"{proxy.url}/healthz", 200)


def test_whole_addresses_have_the_prefix_that_the_proxy_names(page, proxy, name, tmp_path):
    proxy.added["X-Forwarded-Prefix"] = f"{PREFIX}/"
    url = f"{proxy.url}/v1/models/{name}/versions"

    for headers in ({}, {"Prefer": "respond-async"}):
        reply = httpx.post(url, json=fit_body(), headers=headers, timeout=120)
        assert httpx.get(reply.url.join(reply.headers["Location"])).json()["model"] == name
    assert httpx.get(f"{proxy.url}/openapi.json").json()["servers"] == [{"url": PREFIX}]
    visitor = Visitor(page, proxy)
    visitor.go(f"/ui/models/{name}/calibration")
    assert visitor.run_commands("#empty", tmp_path)[0]["recorded"]


@pytest.mark.parametrize("prefix", ["//other.example", "https://other.example", '/"><b>', "/\\a"])
def test_a_prefix_that_is_no_plain_path_is_ignored(server, prefix):
    assert (
        server.http.get("/", headers={"X-Forwarded-Prefix": prefix}).headers["Location"] == "./ui"
    )
