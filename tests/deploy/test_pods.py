"""The real program does its job with the arguments and variables that the chart gives its pods."""

import base64
import re
import socket
from contextlib import ExitStack, closing

import httpx
import pytest

from chartwise_service.infrastructure.settings import Settings
from tests.components import eventually, free_port
from tests.deploy.charts import REPLICAS, container_of, plain_variables, render
from tests.service.running import Server, Worker, labelled_rows, run
from tests.service.stores import Minio, Postgres, SharedStore

# The least memory that the chart allows, with several threads to feed.
SMALL = {"replicas": 1, "resources": {"limits": {"cpu": 4, "memory": "2Gi"}}}
QUICK = SMALL | {"drainSeconds": 2}


class Pod:
    """Does a kubelet's part, with loopback for the pod's address and a folder for its volume."""

    def __init__(self, workload, secrets, folder):
        self.container, variables = container_of(workload), plain_variables(workload)
        for source in self.container.get("envFrom", []):
            variables |= secrets[source["secretRef"]["name"]]
        for item in self.container["env"]:
            if reference := item.get("valueFrom", {}).get("secretKeyRef"):
                variables[item["name"]] = secrets[reference["name"]][reference["key"]]
        known = {f"CHARTWISE_{name.upper()}" for name in (*Settings.__struct_fields__, "threads")}
        assert {name for name in variables if name.startswith("CHARTWISE_")} <= known

        mounts = [mount["mountPath"] for mount in self.container["volumeMounts"]]
        assert variables.get("CHARTWISE_DATA_DIR", "/data") in mounts
        self.ports = {}
        for port in self.container.get("ports", []):
            name = {"http": "CHARTWISE_PORT", "metrics": "CHARTWISE_METRICS_PORT"}[port["name"]]
            assert (variables["CHARTWISE_HOST"], variables[name]) == (
                "0.0.0.0",
                str(port["containerPort"]),
            )
            variables[name] = self.ports[port["name"]] = free_port()
        self.variables = variables | {"CHARTWISE_HOST": "127.0.0.1", "CHARTWISE_DATA_DIR": folder}

    def start(self, log_file):
        (command,) = self.container["args"]
        return closing({"serve": Server, "worker": Worker}[command](log_file, **self.variables))

    def get(self, port, path):
        # A kubelet and Prometheus send no key, and name the pod's address as the host.
        url = f"http://127.0.0.1:{self.ports[port]}{path}"
        return httpx.get(url, headers={"Host": "pod.example"})

    def passes(self, probe_name):
        probe = self.container[f"{probe_name}Probe"]
        if "httpGet" in probe:
            return self.get(**probe["httpGet"]).status_code == 200
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.ports[probe["tcpSocket"]["port"]])) == 0


def fit_and_predict(server, key):
    assert server.http.get("/v1/models").status_code == 401
    server.http.headers["Authorization"] = f"Bearer {key}"
    server.fit("risk", **labelled_rows(2_000))
    assert server.use("risk", "predict", X=[[0.95, 0.5, 0.5]])["probability"][0] > 0.5


@pytest.fixture
def shared_store(tmp_path):
    with closing(Postgres()) as postgres, closing(Minio(tmp_path / "minio")) as minio:
        yield SharedStore(tmp_path, postgres, minio).settings


def test_the_default_server(tmp_path):
    objects = render({"server": QUICK})
    keys = base64.b64decode(objects["Secret", "chartwise-keys"]["data"]["api-keys"]).decode()
    secrets = {"chartwise-keys": {"api-keys": keys}}
    pod = Pod(objects["Deployment", "chartwise-server"], secrets, tmp_path / "data")
    with pod.start(tmp_path / "log") as server:
        assert all(map(pod.passes, ("startup", "readiness", "liveness")))
        fit_and_predict(server, re.search(r"manage:(\w+)", keys)[1])
        assert 'model="risk"' in pod.get("metrics", "/metrics").text

        server.process.terminate()
        eventually(lambda: not pod.passes("readiness"))
        assert pod.passes("liveness")
        server.use("risk", "predict", X=[[0.5, 0.5, 0.5]])
        assert server.process.wait(30) == 0


def test_the_migration_a_server_and_a_worker(tmp_path, shared_store):
    artifacts = REPLICAS["artifacts"] | {"url": shared_store["artifacts_url"]}
    objects = render(REPLICAS | {"artifacts": artifacts, "server": QUICK, "worker": SMALL})
    secrets = {
        "chartwise-keys": {"api-keys": "manage:dummy-key"},
        "chartwise-database": {"url": shared_store["database_url"]},
        "chartwise-s3": {name: value for name, value in shared_store.items() if "AWS_" in name},
    }
    migration, serving, working = (
        Pod(objects[kind, f"chartwise-{name}"], secrets, tmp_path / name)
        for kind, name in [("Job", "migration"), ("Deployment", "server"), ("Deployment", "worker")]
    )
    migrated = run(*migration.container["args"], **migration.variables)
    assert migrated.returncode == 0, migrated.stderr
    with ExitStack() as stack:
        server = stack.enter_context(serving.start(tmp_path / "server.log"))
        worker = stack.enter_context(working.start(tmp_path / "worker.log"))
        assert serving.passes("readiness") and all(map(working.passes, ("startup", "liveness")))
        fit_and_predict(server, "dummy-key")
        assert eventually(lambda: worker.events("job ended"))[0]["outcome"] == "succeeded"
        assert not server.events("job ended")
        assert worker.stop() == 0
    # Here the volume goes with the pod, so nothing of worth may be on it.
    assert not [*(tmp_path / "server").glob("*"), *(tmp_path / "worker").glob("*")]
