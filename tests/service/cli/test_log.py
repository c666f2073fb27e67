import json

import numpy as np
import pandas as pd
import pytest

from tests.service.cli.test_remote import run, table
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel

pytestmark = pytest.mark.setups("folder")
FIT = ["--spec", json.dumps(LOGISTIC), "--target", "outcome"]


@pytest.mark.parametrize("batch_rows", [70, 1000])
def test_segments_fire_and_the_log_trains_the_next_version(
    server, name, tmp_path, monkeypatch, batch_rows
):
    monkeypatch.chdir(tmp_path)
    table(200, 0).to_csv("train.csv", index=False)
    new = table(300, 1).assign(site=np.resize(["east", "=west", ""], 300))
    new.loc[new.site == "east", "outcome"] = 1
    new.to_csv("new.csv", index=False)
    run(server.url, "fit", name, "train.csv", *FIT, "--id", "sample")
    model = MonitoredModel(server, name)
    model.configure(store_inputs=True)

    batches = "--batch-rows", batch_rows
    assert (
        "needs --id"
        in run(server.url, "predict", name, "new.csv", "--segment", "site", exit_code=2).output
    )
    run(server.url, "predict", name, "new.csv", "--id", "sample", "--segment", "site", *batches)
    model.label(new["sample"], new.outcome)

    shown = run(server.url, "alarm", name, "--by", "site").stdout
    assert "Firing for site=east: too" in shown
    assert shown.splitlines()[-2].split() == ["=west", "100", "quiet"]
    run(server.url, "log", name, "-o", "log.csv", *batches)
    log = pd.read_csv("log.csv", index_col="id").loc[new["sample"]]
    assert log.segment_site.fillna("").tolist() == ["east", "'=west", ""] * 100
    assert log["input_b, c"].tolist() == pytest.approx(new["b, c"].tolist())
    run(server.url, "log", name, "--labelled", "-o", "next.csv", *batches)
    run(server.url, "fit", name, "next.csv", *FIT, "--id", "id")
    refit = model.get("versions/2")
    assert (refit["n_rows"], refit["features"]) == (300, ["a", "b, c", "d"])
