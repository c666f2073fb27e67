import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

import chartwise
from chartwise import plots
from tests.components import eventually
from tests.service.running import expect, expect_problem, labelled_rows

PCA = {"kind": "pca"}
folder_only = pytest.mark.setups("folder")


def url(name, plot=None, ref=1):
    return f"/v1/models/{name}/versions/{ref}/plots" + (f"/{plot}" if plot else "")


def has_matplotlib(process):
    return "/matplotlib/" in Path(f"/proc/{process.pid}/maps").read_text()


def painters(server):
    return list(filter(has_matplotlib, psutil.Process(server.process.pid).children()))


def test_every_listed_plot_is_drawn_without_options(server, name):
    server.fit(name, {"kind": "pipeline", "steps": [PCA, {"kind": "discriminant"}]})

    listed = expect(200, server.http.get(url(name, ref="production")))

    assert (listed["model"], listed["version"]) == (name, 1)
    assert {"scree", "scores_step0", "regions", "reliability"} <= {
        item["name"] for item in listed["items"]
    }
    assert listed["items"][0]["options"]["max_components"]["type"] == "integer"
    for item in listed["items"]:
        reply = server.http.get(url(name, item["name"]))
        assert reply.headers["content-type"] == "image/svg+xml", reply.text
        assert item["title"] in ElementTree.fromstring(reply.content).itertext()
        assert reply.headers["content-security-policy"].startswith("default-src 'none'")
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["chartwise-version"] == "1"


@folder_only
def test_formats_and_options_come_from_the_request(server, name):
    server.fit(name, PCA)
    here = plots.draw(chartwise.fit(PCA, **labelled_rows()), "scores", components=(3, 1))

    def get(accept="*/*", **query):
        return server.http.get(url(name, "scores"), params=query, headers={"Accept": accept})

    assert get(components="3,1").content == plots.render(here)
    for reply in (get("image/png"), get(format="png"), get("image/svg+xml", format="png")):
        assert reply.headers["content-type"] == "image/png"
        assert reply.content.startswith(b"\x89PNG")
    assert "image/png" in expect_problem(406, "not_acceptable", get("application/json"))
    assert "format" in expect_problem(422, "invalid_input", get(format="pdf"))
    assert "'view'" in expect_problem(422, "invalid_option", get(colour="red"))
    assert "1 to 3" in expect_problem(422, "invalid_option", get(components="1,9"))
    assert "'scree'" in expect_problem(404, "unknown_plot", server.http.get(url(name, "slice")))
    expect(404, server.http.get(url(name, ref=2)))


@folder_only
def test_a_deleted_version_has_no_plots_left(server, name):
    server.fit(name, PCA)
    assert server.http.get(url(name, "scree")).status_code == 200

    expect(204, server.http.delete(f"/v1/models/{name}?force=true"))

    expect(404, server.http.get(url(name, "scree")))


@folder_only
def test_plots_of_training_rows_need_the_manage_scope(start, name):
    server = start(api_keys="read:reader-key,predict:predictor-key,manage:manager-key")

    def get(key, plot=None):
        return server.http.get(url(name, plot), headers={"Authorization": f"Bearer {key}-key"})

    server.http.headers["Authorization"] = "Bearer manager-key"
    server.fit(name, PCA)

    access = {item["name"]: item["access"] for item in expect(200, get("reader"))["items"]}
    assert (access["scree"], access["scores"]) == ("read", "manage")
    assert get("reader", "scree").status_code == get("manager", "scores").status_code == 200
    for key in ("reader", "predictor"):
        expect_problem(403, "scope_too_small", get(key, "scores"))
    expect_problem(401, "unauthenticated", get("nobody", "scree"))


@folder_only
def test_a_humble_child_draws_without_a_home_and_ends_when_idle(start, name, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    # Not even root can write here.
    monkeypatch.chdir("/proc")
    server = start(HOME="/proc", TMPDIR=scratch, plot_idle_seconds=2)
    server.fit(name, PCA)
    expect(200, server.http.get(url(name)))
    assert not painters(server)

    first = server.http.get(url(name, "scree"))

    (painter,) = painters(server)
    assert painter.nice() > psutil.Process(server.process.pid).nice()
    assert not has_matplotlib(server.process)
    eventually(lambda: not painter.is_running())
    assert server.http.get(url(name, "scree")).content == first.content
    assert not painters(server), "a repeated plot is not drawn again"
    assert server.http.get(url(name, "scores")).status_code == 200
    (painter,) = painters(server)
    assert not [path for path in scratch.iterdir() if "plot" in path.name]
    server.stop()
    assert not painter.is_running()
    assert "matplotlib" not in server.log_file.read_text().lower()


@folder_only
def test_a_stuck_drawing_holds_up_neither_predictions_nor_later_plots(start, name):
    server = start(max_queued_plots=1)
    server.fit(name, {"kind": "discriminant"})
    server.http.get(url(name, "scores"))
    (painter,) = painters(server)
    os.kill(painter.pid, signal.SIGSTOP)

    with ThreadPoolExecutor() as threads:
        asked = [
            threads.submit(server.http.get, url(name, plot)) for plot in ("regions", "reliability")
        ]
        (refused,) = eventually(lambda: [each for each in asked if each.done()])
        expect_problem(429, "overloaded", refused.result())
        assert len(server.use(name, "predict", X=[[0.5, 0.5, 0.5]])["predicted"]) == 1
        painter.kill()
        asked.remove(refused)
        expect_problem(503, "plot_died", asked[0].result())

    assert server.http.get(url(name, "regions")).status_code == 200


@folder_only
def test_a_drawing_has_a_time_limit(start, name):
    server = start(plot_seconds=0.01)
    server.fit(name, PCA)

    detail = expect_problem(503, "plot_time_limit", server.http.get(url(name, "scree")))

    assert "0.01 seconds" in detail
    assert not painters(server)
