import json
import os
import pty
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import chartwise
from chartwise_service.cli import main
from chartwise_service.cli.remote.options import FILE_OPTIONS
from chartwise_service.codecs import FileOptions
from tests.components import eventually, free_port
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel, outcomes
from tests.service.running import CHART, COMMAND, expect, labelled_rows

pytestmark = pytest.mark.setups("folder")
FIT = ["--spec", json.dumps(CHART), "--target", "outcome", "--id", "sample"]


def table(n_rows, seed):
    rows = labelled_rows(n_rows, seed=seed)
    frame = pd.DataFrame(rows["X"], columns=["a", "b, c", "d"]).assign(outcome=rows["y"])
    return frame.assign(sample=[f"s{row}" for row in range(n_rows)])


def run(url, *arguments, exit_code=0, **variables):
    variables |= {"CHARTWISE_URL": url}
    result = CliRunner().invoke(main, list(map(str, arguments)), env=variables)
    assert result.exit_code == exit_code, result.output or result.exception
    return result


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(80, 0).to_csv("train.csv", index=False)
    table(50, 1).to_csv("new.csv", index=False)


@pytest.fixture
def model(server, name):
    run(server.url, "fit", name, "train.csv", *FIT)
    return name


def one_request(server, model, path, operation="predict", **query):
    url, headers = f"/v1/models/{model}/{operation}", {"Accept": "text/csv"}
    reply = server.http.post(url, content=path.read_bytes(), params=query, headers=headers)
    return reply.raise_for_status().content


def test_every_option_for_files_is_a_flag():
    # `segment` is a flag of `predict` and of `evaluate` only, as a fit takes none.
    shared = {*FileOptions.__struct_fields__} - {"holds", "segment"}
    assert FILE_OPTIONS.keys() - {"metadata"} == shared


def test_a_version_is_fitted_listed_and_promoted(server, model):
    options = ["--set", "ridge=3", "--set", "kernel=tricube", "--drop", "b, c"]

    second = run(server.url, "fit", model, "train.csv", *FIT, *options, "--description", "\x1b[2J")
    refusal = run(server.url, "promote", model, "2", exit_code=1)
    run(server.url, "promote", model, "latest", "--force")

    assert f"chartwise promote {model} 2" in second.stdout
    assert "drops the columns 'b, c'. Send --force" in refusal.stderr
    listed = json.loads(run(server.url, "versions", model, "--json").stdout)[1]
    assert listed["spec"].items() >= {"ridge": 3, "kernel": "tricube"}.items()
    last_line = run(server.url, "versions", model).stdout.splitlines()[-1].split()
    assert last_line[:4] + last_line[-2:] == ["2", "chart", "80", "2", "production", r"\x1b[2J"]
    lines = map(str.split, run(server.url, "models").stdout.splitlines())
    assert [model, "2", "2", "production=2"] in lines


def test_batches_give_the_file_that_one_request_gives(server, model, tmp_path):
    options = ["--id", "sample", "--include", "details", "--batch-rows", 7]

    run(server.url, "predict", model, "new.csv", *options, "-o", "out.csv")

    expected = one_request(server, model, tmp_path / "new.csv", id="sample", include="details")
    assert (tmp_path / "out.csv").read_bytes() == expected


@pytest.mark.setups("folder", "shared")
@pytest.mark.parametrize("batch_rows", [7, 500])
def test_an_id_with_two_answers_fails_but_a_second_run_does_not(server, name, batch_rows, tmp_path):
    model = MonitoredModel(server, name, LOGISTIC, features=["a", "b, c", "d"], **labelled_rows())
    rows = table(50, 1).drop(columns="outcome")
    rows.to_csv("new.csv", index=False)
    rows.replace({"s49": "s0"}).to_csv("twice.csv", index=False)
    options = ["--id", "sample", "--batch-rows", batch_rows, "-o", "out.csv"]

    refusal = run(server.url, "predict", name, "twice.csv", *options, exit_code=1)
    assert "The id 's0' has a different answer on version 1" in refusal.stderr
    assert "say --record best_effort" in refusal.stderr
    assert not (tmp_path / "out.csv").exists()

    lenient = [*options, "--record", "best_effort"]
    assert "not recorded" in run(server.url, "predict", name, "twice.csv", *lenient).stderr
    for again in (options, options, lenient):
        assert "not recorded" not in run(server.url, "predict", name, "new.csv", *again).stderr
    assert model.get()["pending"] == 50


def test_a_file_sorted_by_class_raises_no_alarm_however_many_batches_it_takes(server, name):
    model = MonitoredModel(
        server, name, LOGISTIC, features=["a", "b, c", "d"], **labelled_rows(300)
    )
    rows = table(2000, 1)
    p = server.use(name, "predict", X=rows.iloc[:, :3].to_numpy().tolist())["probability"]
    rows = rows.assign(outcome=outcomes(p)).sort_values("outcome")
    rows[["sample", "d", "a", "b, c"]].to_csv("new.csv", index=False)

    run(server.url, "predict", name, "new.csv", "--id", "sample", "--batch-rows", 500)
    model.label(rows["sample"], rows["outcome"])

    report = model.get()
    assert (report["alarm"]["n"], report["alarm"]["firing"]) == (2000, False)
    assert report["brier"] == pytest.approx(np.mean((p - outcomes(p)) ** 2))


def test_a_pipe_is_projected(server, name, tmp_path):
    run(
        server.url, "fit", name, "train.csv", "--kind", "pca", "--drop", "outcome", "--id", "sample"
    )
    command = [*COMMAND, "project", name, "-", "--url", server.url]

    piped = subprocess.run(command, input=(tmp_path / "new.csv").read_bytes(), capture_output=True)

    assert piped.stdout == one_request(server, name, tmp_path / "new.csv", "project"), piped.stderr


def test_scores_keep_their_ids(server, name):
    run(
        server.url, "fit", name, "train.csv", "--kind", "pca", "--drop", "outcome", "--id", "sample"
    )

    run(
        server.url, "project", name, "new.csv", "--id", "sample", "--batch-rows", "7", "-o", "o.csv"
    )

    assert list(pd.read_csv("o.csv")["id"]) == list(pd.read_csv("new.csv")["sample"])


@pytest.mark.parametrize(
    ("cell", "message"),
    [("", "data row 31, column 'd' is missing"), ("tall", "data row 31, column 'd' is 'tall'")],
)
def test_an_error_names_the_files_row_and_keeps_the_old_output(
    server, model, tmp_path, cell, message
):
    rows = table(50, 1).astype(object)
    rows.loc[30, "d"] = cell
    rows.to_csv("new.csv", index=False)
    (tmp_path / "out.csv").write_text("earlier")

    command = ["predict", model, "new.csv", "--batch-rows", 7, "--missing=error", "-o", "out.csv"]
    assert message in run(server.url, *command, exit_code=1).stderr

    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3


def test_remedies_are_worded_as_flags(server, model):
    table(5, 1).drop(columns="d").to_csv("new.csv", index=False)

    lacking = run(server.url, "predict", model, "new.csv", exit_code=1)
    unnamed = run(server.url, "fit", model, "train.csv", "--target", "outcome", exit_code=1)

    assert "lacks the columns 'd'; add them, or say --absent zero." in lacking.stderr
    assert "name it in --drop, or in --target, --id or --group" in unnamed.stderr
    run(server.url, "predict", model, "new.csv", "--absent", "zero")
    run(server.url, "predict", model, "new.csv", "-o", "./new.csv", exit_code=2)


def test_outcomes_label_what_was_predicted(server, model):
    run(server.url, "predict", model, "new.csv", "--id", "sample", "--batch-rows", 20)
    table(52, 1).to_csv("outcomes.csv", index=False)

    sent = run(server.url, "outcomes", model, "outcomes.csv", *FIT[2:])

    assert sent.stdout == "50 accepted, 0 repeated, 2 unknown.\n"
    assert "'s50', 's51'" in sent.stderr


def test_a_model_is_exported_and_imported(server, model):
    run(server.url, "export", model, "model.zip")
    run(server.url, "import", f"{model}-copy", "model.zip")

    X = labelled_rows(5, seed=3)["X"]
    served = server.use(f"{model}-copy", "predict", X=X)["probability"]
    assert np.array_equal(served, chartwise.load("model.zip").predict(X)["probability"])


def test_keys_and_the_servers_limits_are_respected(start):
    server = start(api_keys="manage:m,read:r", max_body_bytes=1000)

    assert "CHARTWISE_API_KEY" in run(server.url, "models", exit_code=4).stderr
    run(server.url, "fit", "risk", "train.csv", *FIT, "--key", "r", exit_code=4)
    run(server.url, "fit", "risk", "train.csv", *FIT, CHARTWISE_API_KEY="m")
    assert run(server.url, "predict", "risk", "new.csv", "--key", "m").stdout.count("\n") == 51


def test_a_terminal_shows_progress_and_an_interrupt_cancels_the_fit(start):
    server = start(fit_workers=0)
    screen, terminal = pty.openpty()
    command = [*COMMAND, "fit", "risk", "train.csv", *FIT, "--url", server.url]
    with subprocess.Popen(command, stderr=terminal) as process:
        os.close(terminal)
        eventually(lambda: b"risk: queued  [" in os.read(screen, 4096))
        process.send_signal(signal.SIGINT)
        eventually(lambda: b"was cancelled" in os.read(screen, 4096))
    os.close(screen)

    assert process.returncode == 1
    assert expect(200, server.http.get("/v1/models"))["items"] == []


def test_a_server_that_is_down_is_named():
    url = f"http://127.0.0.1:{free_port()}"

    assert f"Cannot reach {url}" in run(url, "models", exit_code=3).stderr


def test_retry_after_is_honoured_within_the_patience():
    arrivals = []

    class BusyAtFirst(BaseHTTPRequestHandler):
        def do_GET(self):
            arrivals.append(time.monotonic())
            self.send_response(429 if len(arrivals) < 3 else 200)
            self.send_header("Retry-After", "2")
            self.end_headers()
            self.wfile.write(b'{"detail": "Busy.", "items": [], "next": null}')

    with HTTPServer(("127.0.0.1", 0), BusyAtFirst) as busy:
        threading.Thread(target=busy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{busy.server_port}"
        impatient = run(url, "models", "--patience", 1, exit_code=3)
        run(url, "models")
        busy.shutdown()

    assert "Busy. Gave up" in impatient.stderr
    assert len(arrivals) == 3 and arrivals[2] - arrivals[1] >= 2
