import time

import pytest
from distributed import Client, LocalCluster, get_task_stream

from tests.components import eventually, free_port
from tests.service.running import labelled_rows

pytestmark = pytest.mark.setups("folder")
TUNED = {"spec": {"kind": "chart", "geometry": "compositional"}, **labelled_rows(400, 5)}


def test_tuning_spreads_over_a_cluster_and_gives_the_same_model_without_it(start):
    loopback = {"host": "127.0.0.1", "dashboard_address": f"127.0.0.1:{free_port()}"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        server = start(dask_scheduler=cluster.scheduler_address)
        with Client(cluster) as client, get_task_stream(client) as tasks:
            spread = server.fit("model", **TUNED)

    assert len({task["worker"] for task in tasks.data}) == 2
    assert server.events("fitting without the cluster") == []
    assert server.fit("model", **TUNED)["digest"] == spread["digest"]
    assert len(server.events("fitting without the cluster")) == 1


def test_a_fit_whose_cluster_loses_every_worker_ends_here(start):
    loopback = {"host": "127.0.0.1", "dashboard_address": f"127.0.0.1:{free_port()}"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        server = start(dask_scheduler=cluster.scheduler_address)
        with Client(cluster) as client:
            # These keep both threads, so the fit's tasks are still waiting when the worker goes.
            held = client.map(time.sleep, [600, 601], priority=1)
            job = server.submit("model", **TUNED)
            eventually(lambda: len(cluster.scheduler.tasks) > len(held), seconds=120)
            cluster.scale(0)
            server.job(job, "succeeded")

    assert len(server.events("fitting without the cluster")) == 1
