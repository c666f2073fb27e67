"""The other model servers, each in its own environment and at its best settings."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.benchmarks.load import SERVER_CORE, on_cores
from tests.components import eventually, free_port

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parents[2] / ".peers"
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_METHODS = {"chart": "predict_proba", "pca": "transform"}
_BATCHING = {"max_batch_size": 16, "max_batch_time": 0.002}


def request_body(rows):
    tensor = {"name": "X", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel().tolist()}
    return json.dumps({"inputs": [tensor]}, separators=(",", ":")).encode()


@contextmanager
def mlserver(folder):
    """Serves `chart` and `pca`, and each again with adaptive batching, as `…-batched`."""
    port, repository = free_port(), folder / "mlserver"
    for model, method in _METHODS.items():
        for name, batching in ((model, {}), (f"{model}-batched", _BATCHING)):
            (repository / name).mkdir(parents=True)
            parameters = {"uri": str(folder / f"{model}.joblib"), "extra": {"predict_fn": method}}
            settings = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel"}
            settings |= {"parameters": parameters} | batching
            (repository / name / "model-settings.json").write_text(json.dumps(settings))
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports}
    (repository / "settings.json").write_text(json.dumps(settings))
    with _running("mlserver", ["mlserver", "start", repository], folder, port) as peer:
        yield peer


@contextmanager
def kserve(folder):
    port = free_port()
    command = ["python", HERE / "serve_kserve.py", folder, f"--http_port={port}"]
    with _running("kserve", command, folder, port) as peer:
        yield peer


@contextmanager
def _running(name, command, folder, port):
    programs, url = ENVIRONMENTS / name / "bin", f"http://127.0.0.1:{port}"
    subprocess.run([programs / "python", HERE / "fit_models.py", folder], check=True)
    with on_cores(SERVER_CORE), (folder / f"{name}.log").open("w") as log:
        process = subprocess.Popen(
            [programs / command[0], *command[1:]],
            cwd=folder,
            env=os.environ | ONE_THREAD,
            stdout=log,
            stderr=log,
        )

    def is_ready():
        assert process.poll() is None, (folder / f"{name}.log").read_text()
        with suppress(httpx.TransportError):
            return all(httpx.get(f"{url}/v2/models/{each}/ready").is_success for each in _METHODS)

    try:
        eventually(is_ready)
        yield url
    finally:
        process.kill()
        process.wait()
