"""Helm installs the chart on a real API server, under the restricted pod policy."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from chartwise_service.infrastructure.keys import Keys
from tests.components import eventually
from tests.deploy.charts import CHART, REPLICAS, output, render
from tests.deploy.cluster import running_cluster

PLACEMENT = {
    "podAnnotations": {"example.com/note": "a: b"},
    "podLabels": {"team": "123"},
    "nodeSelector": {"kubernetes.io/arch": "amd64"},
    "tolerations": [{"key": "fits", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}]
            }
        }
    },
}
CONFIGURATIONS = {
    "default": {},
    "postgres": {"database": REPLICAS["database"], "volume": {"storageClass": "fast"}},
    "s3": {"artifacts": REPLICAS["artifacts"], "volume": {"existingClaim": "mine"}},
    "replicas": REPLICAS,
    "everything": REPLICAS
    | {
        "image": {"repository": "example.com/team/chartwise", "tag": "7", "pullSecrets": ["pull"]},
        "server": PLACEMENT | {"autoscaling": {"enabled": True}, "maxUnavailable": "25%"},
        "worker": PLACEMENT | {"autoscaling": {"enabled": True}},
        "service": {"type": "LoadBalancer", "port": 80, "annotations": {"example.com/lb": "true"}},
        "serviceAccount": {"annotations": {"example.com/role": "bucket"}},
        "podSecurityContext": dict.fromkeys(["runAsUser", "runAsGroup", "fsGroup"]),
        "settings": {"max_rows": 5_000_000},
        "extraEnv": [{"name": "PGSSLMODE", "value": "require"}],
        "monitoring": {
            part: {"enabled": True, "labels": {"release": "prometheus"}}
            for part in ("serviceMonitor", "rules", "dashboards")
        },
    },
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for kind in ("ServiceMonitor", "PrometheusRule"):
            output(cluster.create(open_definition(kind)))
        yield cluster


def open_definition(kind):
    """It makes one of the Prometheus Operator's kinds known, and checks none of its fields."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def admit(cluster, namespace, template):
    pod = {"apiVersion": "v1", "kind": "Pod", **template}
    pod["metadata"]["name"] = "trial"
    return cluster.create(pod, "-n", namespace, "--dry-run=server")


@pytest.mark.parametrize("values", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_every_object_and_pod_is_admitted(cluster, values):
    # The longest name that Helm allows.
    namespace, release = cluster.restricted_namespace(), "r" * 53
    objects = list(render(values, release).values())
    everything = {"apiVersion": "v1", "kind": "List", "items": objects}
    output(cluster.create(everything, "-n", namespace, "--validate=strict"))
    templates = [
        item["spec"]["template"] for item in objects if item["kind"] in ("Deployment", "Job")
    ]
    assert templates
    for template in templates:
        output(admit(cluster, namespace, template))


def test_the_policy_is_in_force(cluster):
    lax = render({"podSecurityContext": {"runAsUser": 0}})["Deployment", "chartwise-server"]
    del lax["spec"]["template"]["spec"]["serviceAccountName"]
    refusal = admit(cluster, cluster.restricted_namespace(), lax["spec"]["template"])
    assert 'violates PodSecurity "restricted' in refusal.stderr


def test_keys_and_data_outlive_an_upgrade_and_a_reinstall(cluster):
    namespace = cluster.restricted_namespace()
    install = ("upgrade", "--install", "-n", namespace, "chartwise", CHART)
    notes = output(cluster.helm(*install))
    show_keys = shlex.split(re.search(r"kubectl (.* get secret .*)", notes)[1])

    def kept():
        claim = cluster.get(namespace, "pvc", "chartwise-data")["metadata"]
        return output(cluster.kubectl(*show_keys)), claim["uid"], claim.get("deletionTimestamp")

    first = kept()
    Keys(first[0]).require(re.search(r"manage:(\w{40})", first[0])[1].encode(), "manage")
    output(cluster.helm(*install, values={"settings": {"log_level": "debug"}}))
    assert kept() == first
    output(cluster.helm("uninstall", "-n", namespace, "chartwise"))
    assert cluster.get(namespace, "deployments")["items"] == []
    output(cluster.helm(*install))
    assert kept() == first


def test_the_migration_comes_before_the_servers(cluster):
    namespace = cluster.restricted_namespace()
    install = ("install", "-n", namespace, "chartwise", CHART, "--timeout=60s")
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(cluster.helm, *install, values=REPLICAS)
        (job,) = eventually(lambda: cluster.get(namespace, "jobs")["items"])
        output(admit(cluster, namespace, job["spec"]["template"]))
        assert cluster.get(namespace, "deployments")["items"] == []
        # No pod runs here, so the test reports the job's success in the controller's place.
        now = job["metadata"]["creationTimestamp"]
        conditions = [
            {"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")
        ]
        job = cluster.get(namespace, "job", "chartwise-migration")
        job["status"] = {"startTime": now, "completionTime": now, "conditions": conditions}
        output(cluster.kubectl("replace", "--subresource=status", "--filename=-", given=job))
        output(installing.result())
    names = [
        item["metadata"]["name"] for item in cluster.get(namespace, "deployments,jobs")["items"]
    ]
    assert names == ["chartwise-server", "chartwise-worker"]


def test_a_release_grows_to_several_servers_and_rolls_back(cluster):
    namespace = cluster.restricted_namespace()
    options = ("-n", namespace, "--no-hooks", "chartwise")

    def state():
        spec = cluster.get(namespace, "deployment", "chartwise-server")["spec"]
        claim = cluster.get(namespace, "pvc", "chartwise-data")["metadata"]
        return spec["replicas"], spec["strategy"]["type"], claim.get("deletionTimestamp")

    output(cluster.helm("install", *options, CHART))
    output(cluster.helm("upgrade", *options, CHART, values=REPLICAS))
    assert state() == (2, "RollingUpdate", None)
    output(cluster.helm("rollback", *options))
    assert state() == (1, "Recreate", None)
