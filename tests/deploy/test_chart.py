"""What the Helm chart derives from its values, and what it refuses."""

import json

import pytest
import yaml

from chartwise_service.infrastructure.settings import MIB, Settings
from tests.deploy.charts import (
    CHART,
    DEPLOY,
    REPLICAS,
    container_of,
    helm,
    output,
    plain_variables,
    pod_of,
    render,
)

SERVER, WORKER = ("Deployment", "chartwise-server"), ("Deployment", "chartwise-worker")
# The chart sets these from values of their own.
MANAGED = {
    *("host", "port", "metrics_port", "api_keys", "data_dir", "database_url", "artifacts_url"),
    *("migrate", "drain_seconds", "shutdown_seconds", "fit_workers", "alert_webhook_url"),
}


def refusal(values):
    result = helm("template", CHART, values=values)
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("values", [{}, REPLICAS], ids=["default", "replicas"])
def test_it_lints(values):
    output(helm("lint", "--strict", CHART, values=values))


def test_the_default_is_one_server_that_has_a_volume_to_itself():
    objects = render({})
    kinds = {"Deployment", "PersistentVolumeClaim", "Secret", "Service", "ServiceAccount"}
    assert {kind for kind, _ in objects} == kinds
    spec, pod = objects[SERVER]["spec"], pod_of(objects[SERVER])
    assert (spec["replicas"], spec["strategy"]["type"]) == (1, "Recreate")
    assert {"name": "data", "persistentVolumeClaim": {"claimName": "chartwise-data"}} in pod[
        "volumes"
    ]
    assert pod["enableServiceLinks"] is False


def test_no_two_installations_share_keys():
    first, second = (render({})["Secret", "chartwise-keys"]["data"] for _ in range(2))
    assert first != second


@pytest.mark.parametrize("storage", [None, "database", "artifacts"])
@pytest.mark.parametrize(
    "more",
    [
        {"server": {"replicas": 2}},
        {"server": {"autoscaling": {"enabled": True}}},
        {"worker": {"replicas": 1}},
        {"worker": {"autoscaling": {"enabled": True}}},
    ],
)
def test_more_than_one_pod_needs_both_stores(more, storage):
    assert "need PostgreSQL and S3" in refusal(
        more | ({storage: REPLICAS[storage]} if storage else {})
    )


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"settings": {"max_row": 5}}, "max_row"),
        ({"settings": {"api_keys": "manage:in-the-open"}}, "api_keys"),
        ({"artifacts": {"url": "file:///data"}}, "/artifacts/url"),
        ({"server": {"resources": {"limits": {"memory": "4096m"}}}}, "limits/memory"),
        ({"server": {"resources": {"limits": {"memory": None}}}}, "memory"),
        ({"server": {"resources": {"limits": {"memory": "1Gi"}}}}, "set 2Gi or more"),
    ],
)
def test_a_mistaken_value_is_named(values, named):
    assert named in refusal(values)


def test_the_values_schema_lists_every_other_setting():
    schema = json.loads((CHART / "values.schema.json").read_text())
    listed = schema["properties"]["settings"]["properties"]
    assert set(listed) == set(Settings.__struct_fields__) - MANAGED


@pytest.mark.parametrize(
    ("limit", "request_", "threads"),
    [(4, 1, 4), ("2500m", 1, 2), (1.5, 1, 1), ("250m", "100m", 1), (None, "3", 3), (None, None, 1)],
)
def test_threads_follow_the_processors(limit, request_, threads):
    resources = {"limits": {"cpu": limit}, "requests": {"cpu": request_}}
    variables = plain_variables(render({"server": {"resources": resources}})[SERVER])
    assert [value for name, value in variables.items() if "THREADS" in name] == [str(threads)] * 4


@pytest.mark.parametrize(
    ("limit", "size"), [("2Gi", 2**31), ("2.5Gi", 5 * 2**29), ("3000Mi", 3000 * MIB), ("64G", 64e9)]
)
def test_the_memory_settings_fit_the_limit(limit, size):
    own = {"replicas": 1, "resources": {"limits": {"memory": limit}}}
    alone, shared = render({"server": own}), render(REPLICAS | {"server": own, "worker": own})
    for workload, share in ((alone[SERVER], 7 / 8), (shared[SERVER], 5 / 8), (shared[WORKER], 1)):
        sizes = [int(value) for name, value in plain_variables(workload).items() if "BYTES" in name]
        assert sum(sizes) == share * (size - 512 * MIB)


def test_settings_replace_derived_ones_and_keep_their_digits():
    settings = {"cache_bytes": 0, "max_cells": 2_000_000_000, "fit_seconds": 0.5, "demo": True}
    variables = plain_variables(render({"settings": settings})[SERVER])
    assert {
        name: json.loads(variables[f"CHARTWISE_{name.upper()}"]) for name in settings
    } == settings
    assert variables["CHARTWISE_MAX_CELLS"] == "2000000000"


def test_only_servers_get_the_webhook_from_a_secret_or_a_value():
    name, secret, url = (
        "CHARTWISE_ALERT_WEBHOOK_URL",
        {"existingSecret": "chat"},
        {"url": "http://a"},
    )
    objects = render(REPLICAS | {"alertWebhook": secret})
    reference = {"secretKeyRef": {"name": "chat", "key": "url"}}
    assert {"name": name, "valueFrom": reference} in container_of(objects[SERVER])["env"]
    assert name not in str(objects[WORKER]) + str(render({})[SERVER])
    assert plain_variables(render({"alertWebhook": url})[SERVER])[name] == url["url"]
    assert "not both" in refusal({"alertWebhook": secret | url})


def test_the_drain_fits_the_grace_period():
    server = render({"server": {"drainSeconds": 40, "shutdownSeconds": 300}})[SERVER]
    assert plain_variables(server)["CHARTWISE_DRAIN_SECONDS"] == "40"
    assert pod_of(server)["terminationGracePeriodSeconds"] > 340


def test_an_autoscaler_alone_sets_the_replicas():
    objects = render(REPLICAS | {"server": {"autoscaling": {"enabled": True}}})
    target = objects["HorizontalPodAutoscaler", SERVER[1]]["spec"]["scaleTargetRef"]
    assert "replicas" not in objects[target["kind"], target["name"]]["spec"]


def test_requests_and_the_disruption_budget_concern_servers_alone():
    objects = render(REPLICAS)
    for selector in (
        objects["Service", "chartwise"]["spec"]["selector"],
        objects["PodDisruptionBudget", SERVER[1]]["spec"]["selector"]["matchLabels"],
    ):
        assert [
            key
            for key in (SERVER, WORKER, ("Job", "chartwise-migration"))
            if selector.items() <= objects[key]["spec"]["template"]["metadata"]["labels"].items()
        ] == [SERVER]


def test_a_packaged_chart_carries_the_rules_and_dashboards(tmp_path):
    output(helm("package", CHART, "--destination", tmp_path))
    parts = {part: {"enabled": True} for part in ("serviceMonitor", "rules", "dashboards")}
    objects = render({"monitoring": parts}, chart=next(tmp_path.glob("*.tgz")))
    rules = yaml.safe_load((DEPLOY / "prometheus" / "rules.yml").read_text())
    assert objects["PrometheusRule", "chartwise"]["spec"] == rules
    dashboards = {path.read_text() for path in (DEPLOY / "grafana").rglob("*.json")}
    assert set(objects["ConfigMap", "chartwise-dashboards"]["data"].values()) == dashboards
    selector = objects["ServiceMonitor", "chartwise"]["spec"]["selector"]["matchLabels"]
    assert selector.items() <= objects["Service", "chartwise-metrics"]["metadata"]["labels"].items()
