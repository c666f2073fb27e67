import re
import subprocess

from tests.service.running import COMMAND, OPENAPI_FILE, labelled_rows, openapi


def test_the_committed_document_is_current(server):
    printed = subprocess.run([*COMMAND, "openapi"], capture_output=True, text=True, check=True)

    assert printed.stdout == OPENAPI_FILE.read_text(), "run `make openapi`"
    assert server.http.get("/openapi.json").json() == openapi()


def test_the_examples_work(server, name):
    def send(path, model):
        ((method, operation),) = (
            each for each in openapi()["paths"][path].items() if "requestBody" in each[1]
        )
        url = re.sub("{alias}", "production", path).replace("{name}", model)
        example = operation["requestBody"]["content"]["application/json"]["example"]
        reply = server.http.request(method, url, json=example)
        assert reply.is_success, reply.text

    for route in ("versions", "predict", "evaluate", "aliases/{alias}"):
        send("/v1/models/{name}/" + route, name)
    server.fit(f"{name}-pca", {"kind": "pca"}, **labelled_rows(n_columns=4))
    for route in ("project", "reconstruct", "impute", "simulate"):
        send("/v1/models/{name}/" + route, f"{name}-pca")
    send("/v2/models/{name}/infer", name)
    for route in ("distances", "unfold"):
        send(f"/v1/geometry/{route}", name)


def test_the_docs_page_renders_from_this_server_alone(server, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    page.goto(f"{server.url}/docs")

    page.get_by_text("Predict each row, with diagnostics.").wait_for()
    assert all(url.startswith((server.url, "data:")) for url in requested)
