"""Keeps a backup with an alarm in each state, for `test_upgrade`. Run it on a released commit."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, new_ids, outcomes
from tests.service.running import Server, expect, run

CENTURY = 100 * 365 * 86400


def fill(server):
    names = ("calm", "firing", "expired", "reset", "blind", "one-sided")
    models = {name: MonitoredModel(server, name, LOGISTIC) for name in names}
    models["calm"].traffic(150)
    models["blind"].predict(["never-labelled"])
    for name in ("firing", "expired", "reset", "blind"):
        models[name].traffic(100, shift=2.5)
    models["expired"].configure(retention=0.001)
    expect(204, models["reset"].send("POST", "alarm/reset"))
    y = outcomes(models["one-sided"].predict(ids := new_ids(200)))
    models["one-sided"].label(np.array(ids)[y == 1], y[y == 1])
    models["one-sided"].configure(outcome_wait=0.001)
    for model in models.values():
        model.get()
        model.configure(outcome_wait=CENTURY, window=CENTURY, retention=None)
        print(model.name, model.get()["alarm"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        with closing(Server(Path(scratch, "log"), data_dir=data)) as server:
            fill(server)
        run("backup", sys.argv[1], data_dir=data).check_returncode()
