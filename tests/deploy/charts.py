"""Rendering the Helm chart, and finding things in the result."""

import subprocess
from pathlib import Path

import yaml

from tests.components import program

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm" / "chartwise"
REPLICAS = yaml.safe_load((DEPLOY / "helm" / "replicas.yaml").read_text())


def helm(*arguments, values=None, **options):
    """Values go through a file, as users give them: `--set` types numbers differently."""
    command = [program("helm"), *arguments, *([] if values is None else ["--values", "-"])]
    return subprocess.run(
        command, input=yaml.safe_dump(values), capture_output=True, text=True, **options
    )


def output(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(values, release="chartwise", chart=CHART):
    """The chart's objects, by kind and name."""
    objects = filter(
        None, yaml.safe_load_all(output(helm("template", release, chart, values=values)))
    )
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def container_of(workload):
    (container,) = pod_of(workload)["containers"]
    return container


def plain_variables(workload):
    return {
        item["name"]: item["value"] for item in container_of(workload)["env"] if "value" in item
    }
