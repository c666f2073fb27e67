"""Serve the peers' models on KServe: serve_kserve.py FOLDER --http_port N."""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import joblib
import kserve
import uvicorn
from kserve.utils.utils import get_predict_input, get_predict_response


class Estimator(kserve.Model):
    def __init__(self, name, method):
        super().__init__(name)
        self.call = getattr(joblib.load(Path(sys.argv[1]) / f"{name}.joblib"), method)
        self.ready = True

    async def predict(self, payload, headers=None):
        return get_predict_response(payload, self.call(get_predict_input(payload)), self.name)


def quietly_on_loopback(config, *arguments, **options):
    return config(*arguments, **options | {"host": "127.0.0.1", "access_log": False})


# KServe has no option for its address.
with patch("uvicorn.Config", partial(quietly_on_loopback, uvicorn.Config)):
    server = kserve.ModelServer(enable_grpc=False, enable_latency_logging=False)
    server.start([Estimator("chart", "predict_proba"), Estimator("pca", "transform")])
