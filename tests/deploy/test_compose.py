"""The Compose file, as Compose reads it, and the files that it mounts."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from chartwise_service.infrastructure.settings import Settings
from tests.components import free_port, program
from tests.deploy.charts import DEPLOY, output
from tests.service.running import Server

SECRETS = {"CHARTWISE_API_KEYS": "manage:dummy-key", "GRAFANA_PASSWORD": "dummy-password"}


def configure(variables):
    # The empty file stands in for any .env of the caller's.
    options = ["--file", DEPLOY / "compose.yaml", "--env-file", "/dev/null"]
    command = [program("docker-compose"), *options, "config", "--format=json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    return json.loads(output(configure(SECRETS)))["services"]


def mounted(service, root):
    """Lay out under `root` the repository's files as the container sees them."""
    for volume in service["volumes"]:
        if volume["type"] == "bind":
            source, target = Path(volume["source"]), root / volume["target"].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    return root


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    result = configure(SECRETS | {name: ""})
    assert result.returncode != 0 and name in result.stderr


def test_ports_are_published_on_loopback(services):
    ports = [port for service in services.values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_prometheus_loads_the_rules_and_scrapes_the_metrics_port(services, tmp_path):
    file = mounted(services["prometheus"], tmp_path) / "etc/prometheus/prometheus.yml"
    command = [program("promtool"), "check", "config", file]
    assert " rules found" in output(subprocess.run(command, capture_output=True, text=True))
    (job,) = yaml.safe_load(file.read_text())["scrape_configs"]
    port = services["chartwise"]["environment"]["CHARTWISE_METRICS_PORT"]
    assert job["static_configs"] == [{"targets": [f"chartwise:{port}"]}]


def test_grafana_is_pointed_at_the_dashboards(services, tmp_path):
    root = mounted(services["grafana"], tmp_path)
    (file,) = root.glob("etc/grafana/provisioning/dashboards/*.yml")
    (provider,) = yaml.safe_load(file.read_text())["providers"]
    found = (root / provider["options"]["path"].lstrip("/")).rglob("*.json")
    assert len([json.loads(path.read_text())["uid"] for path in found]) == 2


def test_the_health_check_follows_the_server(services, tmp_path):
    service, port = services["chartwise"], free_port()
    *start, code = service["healthcheck"]["test"]
    assert start == ["CMD", "python", "-c"]
    check = [sys.executable, "-c", code.replace(f":{Settings().port}/", f":{port}/")]
    assert f"127.0.0.1:{port}/" in check[-1]
    variables = service["environment"] | {"CHARTWISE_METRICS_PORT": free_port()}
    with closing(Server(tmp_path / "log", port=port, data_dir=tmp_path / "data", **variables)):
        output(subprocess.run(check, capture_output=True, text=True))
    assert subprocess.run(check, capture_output=True).returncode == 1
