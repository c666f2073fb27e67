"""Real chartwise processes, and a client that holds their replies to the OpenAPI document."""

import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import httpx
import jsonschema
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.components import eventually
from tests.core.samples import CHART

COMMAND = [sys.executable, "-m", "chartwise_service"]
OPENAPI_FILE = Path(__file__).parents[2] / "openapi" / "openapi.json"


def labelled_rows(n_rows=60, n_columns=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(0.1, 1, (n_rows, n_columns))
    y = X[:, 0] + random.normal(0, 0.2, n_rows) > 0.55
    return {"X": X.tolist(), "y": y.astype(int).tolist()}


ENDLESS = {"spec": {"kind": "spca", "permutations": 1_000_000}, **labelled_rows(500, 400)}
"""The body of a fit that reports progress, and outlasts any test."""


def fit_body(spec=CHART, **fields):
    return {"spec": spec} | (fields if "X" in fields else labelled_rows() | fields)


def new_name():
    return f"model-{uuid.uuid4().hex[:10]}"


def environment(settings):
    """A name in capitals is a variable as it stands. The caller's own stores are never used."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not re.match(r"AWS_|PG|CHARTWISE_", name)
    }
    return inherited | {
        name if name.isupper() else f"CHARTWISE_{name.upper()}": str(value)
        for name, value in settings.items()
    }


def run(*arguments, **settings):
    """Run a `chartwise` command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(settings), capture_output=True, text=True, timeout=300
    )


class Process:
    """A `chartwise` command that runs until it is stopped, with its log in a file."""

    def __init__(self, command, log_file, started_event, *, wrapper=(), **settings):
        self.settings, self.log_file = settings, log_file
        with log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, *COMMAND, command], env=environment(settings), stdout=log, stderr=log
            )

        def started():
            assert self.process.poll() is None, log_file.read_text()
            return self.events(started_event)

        self.started = eventually(started, seconds=300)[0]

    def events(self, name):
        lines = re.findall(r"^{.*}$", self.log_file.read_text(), re.MULTILINE)
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def fit_processes(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if "--multiprocessing-fork" in child.cmdline():
                    found.append(child)
        return found

    def memory(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()


class Worker(Process):
    def __init__(self, log_file, **settings):
        super().__init__("worker", log_file, "working", **settings)


class Server(Process):
    def __init__(self, log_file, *, wait_until_ready=True, **settings):
        super().__init__("serve", log_file, "listening", **{"port": 0} | settings)
        self.url = self.started["url"]
        self.http = httpx.Client(
            base_url=self.url, timeout=120, event_hooks={"response": [check_against_openapi]}
        )
        if wait_until_ready:
            eventually(lambda: self.http.get("/readyz").status_code == 200)

    def fit(self, name, spec=CHART, **fields):
        body = fit_body(spec, **fields)
        return expect(201, self.http.post(f"/v1/models/{name}/versions", json=body))

    def submit(self, name, spec=CHART, **fields):
        """Start a fit as a job, and return the job's URL."""
        body = fit_body(spec, **fields)
        headers = {"Prefer": "respond-async"}
        reply = self.http.post(f"/v1/models/{name}/versions", json=body, headers=headers)
        expect(202, reply)
        return reply.headers["Location"]

    def job(self, url, *states):
        """Wait until a job is in one of these states."""

        def reached():
            job = expect(200, self.http.get(url))
            assert job["state"] in (*states, "queued", "running"), job
            return job["state"] in states and job

        return eventually(reached, seconds=120)

    def use(self, name, operation, query=None, **body):
        return expect(
            200, self.http.post(f"/v1/models/{name}/{operation}", params=query, json=body)
        )

    def promote(self, name, version, alias="production", headers=None, **body):
        url = f"/v1/models/{name}/aliases/{alias}"
        return self.http.put(url, json={"version": version, **body}, headers=headers)

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [
            sample
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def close(self):
        self.http.close()
        self.kill()


def expect(status, response):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def expect_problem(status, code, response):
    """Check a refusal, and return its detail."""
    problem = expect(status, response)
    assert (problem["status"], problem["code"]) == (status, code), problem
    assert response.headers["content-type"] == "application/problem+json"
    return problem["detail"]


@cache
def openapi():
    return json.loads(OPENAPI_FILE.read_text())


def check_against_openapi(response):
    for template, operations in openapi()["paths"].items():
        operation = operations.get(response.request.method.lower())
        if operation and re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), response.url.path):
            break
    else:
        return
    status, declared = str(response.status_code), operation["responses"]
    expected = declared.get(status) or declared[f"{status[0]}XX"]
    if "$ref" in expected:
        expected = openapi()["components"]["responses"][expected["$ref"].rpartition("/")[2]]
    if body := response.read():
        media_type = response.headers["content-type"].partition(";")[0]
        schema = expected["content"][media_type]["schema"]
        if media_type.endswith("json") and len(body) < 20_000:
            validator = jsonschema.Draft202012Validator(
                schema | {"components": openapi()["components"]}
            )
            validator.validate(response.json())
