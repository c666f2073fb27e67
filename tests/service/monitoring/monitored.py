"""A model as its callers and its operator see it."""

from functools import partial
from itertools import count

import numpy as np
from scipy.special import expit, logit

from tests.components import eventually
from tests.service.running import expect, labelled_rows

LOGISTIC = {"kind": "logistic", "ridge": 1}
_numbers = count()


def new_ids(n):
    return [f"visit-{next(_numbers)}" for _ in range(n)]


def rows(n, seed=1):
    return labelled_rows(n, seed=seed)["X"]


def outcomes(p, shift=0.0, seed=2):
    """Outcomes whose log odds are those of `p`, plus the shift."""
    return (np.random.default_rng(seed).random(len(p)) < expit(logit(p) + shift)).astype(int)


class MonitoredModel:
    def __init__(self, server, name, spec=None, **training):
        """With a spec, the model is fitted first."""
        self.server, self.name = server, name
        if spec is not None:
            server.fit(name, spec, **(training or labelled_rows(300)))

    def on(self, server):
        return MonitoredModel(server, self.name)

    def send(self, method, route, body=None, **query):
        url = f"/v1/models/{self.name}/{route}"
        return self.server.http.request(method, url, params=query, json=body)

    def get(self, route="calibration", **query):
        return expect(200, self.send("GET", route, **query))

    def predict(self, ids, X=None, version="production", seed=1, **fields):
        X = rows(len(ids), seed) if X is None else X
        use = partial(self.server.use, self.name, "predict", {"version": version}, X=X, ids=ids)
        # As a caller would. On a crowded machine, a commit can outlast the server's patience.
        reply = eventually(lambda: (sent := use(**fields))["recorded"] and sent, seconds=20)
        return np.array(reply.get("probability", []), dtype=float)

    def label(self, ids, y, **fields):
        body = {"ids": list(ids), "y": np.asarray(y).tolist(), **fields}
        return expect(200, self.send("POST", "outcomes", body))

    def traffic(self, n, shift=0.0, seed=1, ids=None, **fields):
        ids = ids or new_ids(n)
        p = self.predict(ids, seed=seed, **fields)
        self.label(ids, y := outcomes(p, shift, seed + 1000))
        return ids, p, y

    def configure(self, **settings):
        return expect(200, self.send("PUT", "monitoring", settings))

    def erase(self, **keys):
        return expect(200, self.send("POST", "erasures", keys))

    def gauge(self, name, version=1):
        labels = {"model": self.name, "version": str(version)}
        samples = self.server.samples(f"chartwise_calibration_{name}", **labels)
        return samples[0].value if samples else None
