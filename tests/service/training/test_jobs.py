import signal
from contextlib import suppress

import psutil
import pytest

from tests.components import eventually
from tests.service.running import CHART, ENDLESS, expect, expect_problem, fit_body, labelled_rows

on_one_setup = pytest.mark.setups("folder")


def count_versions(server, name):
    return expect(200, server.http.get(f"/v1/models/{name}"))["n_versions"]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_job_ends_in_a_version_or_in_the_error_that_waiting_gives(server, name):
    job = server.job(server.submit(name), "succeeded")
    assert (job["model"], job["version"], job["progress"], job["error"]) == (name, 1, 1, None)

    unlabelled = {"X": labelled_rows()["X"]}
    waited = server.http.post(f"/v1/models/{name}/versions", json=fit_body(**unlabelled))
    assert server.job(server.submit(name, **unlabelled), "failed")["error"] == expect(422, waited)
    expect_problem(404, "job_not_found", server.http.get("/v1/jobs/" + "0" * 32))


def test_deleting_a_model_cancels_its_jobs(server, name):
    server.fit(name)
    job = server.submit(name, **ENDLESS)

    expect(204, server.http.delete(f"/v1/models/{name}?force=true"))

    assert expect(200, server.http.get(job))["state"] == "cancelled"


def test_a_bad_spec_is_refused_before_it_is_queued(server, name):
    body, headers = fit_body(CHART | {"rigde": 1}), {"Prefer": "respond-async"}
    reply = server.http.post(f"/v1/models/{name}/versions", json=body, headers=headers)
    assert "rigde" in expect_problem(422, "invalid_spec", reply)


def test_jobs_show_progress_queue_within_a_bound_and_can_be_cancelled(start, store):
    server = start(max_queued_jobs=1)
    running = server.submit("slow", **ENDLESS)
    eventually(lambda: 0 < server.job(running, "running")["progress"] < 1)
    (child,), waiting = server.fit_processes(), server.submit("slow")

    refused = server.http.post("/v1/models/slow/versions", json=fit_body())
    expect_problem(429, "overloaded", refused)
    assert "Retry-After" in refused.headers
    for url in (waiting, running):
        assert expect(200, server.http.delete(url))["state"] == "cancelled"
    eventually(lambda: has_ended(child), seconds=10)
    assert store.keys() == []
    assert server.fit("slow")["version"] == 1


@on_one_setup
def test_a_fit_that_passes_its_time_limit_is_stopped(start):
    server = start(fit_seconds=1)
    reply = server.http.post("/v1/models/slow/versions", json=ENDLESS)

    assert "1 seconds" in expect_problem(413, "time_limit", reply)
    assert server.fit_processes() == []


@on_one_setup
def test_a_fit_that_runs_out_of_memory_fails_alone(start):
    server = start(fit_memory_bytes=400 * 2**20)
    server.fit("small")
    # Each row names one column, so that a small body makes a table of 480 MB.
    rows = [{f"column{row % 3000}": 1.0} for row in range(20_000)]
    job = server.job(server.submit("large", {"kind": "pca", "absent": "zero"}, X=rows), "failed")

    assert (job["error"]["status"], job["error"]["code"]) == (413, "out_of_memory")
    assert server.use("small", "predict", X=[[0.5] * 3])["version"] == 1
    assert server.fit("small")["version"] == 2


def test_a_job_whose_process_keeps_dying_is_tried_a_bounded_number_of_times(start):
    server = start(job_attempts=2)
    url = server.submit("doomed", **ENDLESS)
    for _ in range(2):
        (child,) = eventually(server.fit_processes)
        child.kill()
        eventually(lambda child=child: has_ended(child))

    assert "died 2 times" in server.job(url, "failed")["error"]["detail"]
    assert server.fit_processes() == []


def test_a_job_passes_from_a_worker_that_is_stopped_killed_or_frozen_and_makes_one_version(start):
    server = start(fit_workers=0)
    url = server.submit("model")

    def interrupt(how):
        worker = start(worker=True, job_lease_seconds=1)
        (child,) = eventually(worker.fit_processes)
        worker.process.send_signal(how)
        return worker, child

    worker, child = interrupt(signal.SIGTERM)
    assert worker.process.wait(30) == 0
    assert server.http.get(url).json()["state"] == "queued"
    worker, child = interrupt(signal.SIGKILL)
    eventually(lambda: has_ended(child))
    frozen, _ = interrupt(signal.SIGSTOP)
    start(worker=True)
    assert server.job(url, "succeeded")["version"] == 1

    frozen.process.send_signal(signal.SIGCONT)
    assert eventually(lambda: frozen.events("job ended"))[0]["outcome"] == "interrupted"
    assert count_versions(server, "model") == 1


@pytest.mark.setups("shared")
def test_an_accepted_job_outlasts_an_outage_of_the_store(start, minio):
    server = start(fit_workers=0)
    url = server.submit("model")
    with minio.stopped():
        worker = start(worker=True, job_attempts=1)
        eventually(lambda: len(worker.events("job ended")) >= 2)

    assert server.job(url, "succeeded")["version"] == 1
