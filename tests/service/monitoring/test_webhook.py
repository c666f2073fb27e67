"""The webhook, against a receiver on loopback."""

import json
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from chartwise_service.infrastructure import outbox
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.settings import Settings
from tests.components import eventually
from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel
from tests.service.monitoring.test_segments import opposite_sites
from tests.service.running import expect, run

SECRET = "t0ps3cret"


class Receiver(ThreadingHTTPServer):
    """It answers with each of `replies` in turn, and then with `status`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.replies, self.status, self.requests = [], 200, []
        self.closing = threading.Event()
        url = f"http://user:{SECRET}@127.0.0.1:{self.server_port}/hook/{SECRET}"
        self.settings = {"alert_webhook_url": url, "NO_PROXY": "127.0.0.1", "log_level": "debug"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def wait_for(self, count):
        eventually(lambda: len(self.requests) >= count)
        return [request.message for request in self.requests]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, self.time = self.server, time.monotonic()
        self.message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = server.replies.pop(0) if server.replies else server.status
        server.requests.append(self)
        if reply == "silence":
            server.closing.wait()
        elif reply == "garbage":
            self.wfile.write(f"{self.path}\r\n\r\n".encode())
        else:
            self.send_response(200 if reply == "endless" else reply)
            self.send_header("Location", "/elsewhere")
            if reply == 429:
                self.send_header("Retry-After", "5")
            self.end_headers()
            if reply == "endless":
                server.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


def metric(server, name, **labels):
    return server.samples(f"chartwise_webhook_{name}", **labels)[0].value


def firing_model(server, name="risk"):
    model = MonitoredModel(server, name, LOGISTIC)
    model.traffic(300, shift=3)
    return model


def test_replicas_send_one_message_for_each_firing_though_nobody_looks(start, store, receiver):
    servers = [start(**receiver.settings) for _ in range(2)]
    model = MonitoredModel(servers[0], "risk", LOGISTIC)
    ids, _, y = model.traffic(300, shift=3)

    (message,) = receiver.wait_for(1)
    alarm, request = model.get()["alarm"], receiver.requests[0]
    assert (message["event"], message["model"], message["version"]) == ("alarm_fired", "risk", 1)
    assert (message["aliases"], message["alarm"]) == (["production"], alarm)
    assert "risk, version 1 (production)" in message["text"] and "too low" in message["text"]
    assert request.path == f"/hook/{SECRET}" and request.headers["Authorization"]
    assert request.headers["Content-Type"] == "application/json"
    assert request.headers["Idempotency-Key"] == message["id"]

    # More evidence, and replays that leave it firing, are no news.
    model.on(servers[1]).traffic(100, shift=3, seed=2)
    model.label(ids[:1], 1 - y[:1], overwrite=True)
    model.erase(ids=ids[1:30])
    assert all(model.on(server).get()["alarm"]["firing"] for server in servers)
    expect(204, model.send("POST", "alarm/reset"))
    model.traffic(300, shift=-3, seed=3)

    receiver.wait_for(2)
    eventually(lambda: not store.rows()["outbox"])
    first, second = receiver.wait_for(2)
    assert second["alarm"]["direction"] == "too_high" and second["id"] != first["id"]
    assert sum(metric(each, "attempts_total", result="delivered") for each in servers) == 2


def test_segments_that_fire_together_are_one_message(start, store, receiver):
    servers = [start(**receiver.settings) for _ in range(2)]
    model = MonitoredModel(servers[0], "risk", LOGISTIC)
    ids, _, _, y = opposite_sites(model)
    model.label(ids, y)

    (message,) = receiver.wait_for(1)
    assert (message["event"], message["n_segments"]) == ("segment_alarms_fired", 2)
    assert message["segments"] == model.get()["firing_segments"]
    assert "Where 'site' is 'west', its probabilities have been too high" in message["text"]

    # Those two are no news when others fire.
    values = [f"<{at % 25}> @all [a](b) c://d" for at in range(2500)]
    model.on(servers[1]).traffic(len(values), shift=6, seed=2, segments={"ward": values})
    receiver.wait_for(3)
    eventually(lambda: not store.rows()["outbox"])
    _, *later = receiver.wait_for(3)
    own, message = sorted(later, key=lambda each: each["event"])
    assert (own["event"], message["n_segments"]) == ("alarm_fired", 25)
    assert [each["segment"] for each in message["segments"]] == ["ward"] * 20
    assert not any(markup in message["text"] for markup in ("<", "@all", "](", "://"))
    assert "&gt; @all [a](b) c://d" in message["text"].replace("\u200b", "")
    assert {each["value"] for each in message["segments"]} <= set(values)


@pytest.mark.setups("folder")
def test_it_retries_whatever_goes_wrong_and_keeps_the_url_to_itself(start, receiver):
    receiver.replies = [429, 307, "silence", "garbage"]
    receiver.status = "endless"
    server = start(**receiver.settings, alert_webhook_seconds=2)
    for name in "abcd":
        firing_model(server, name)

    eventually(lambda: len(server.events("webhook delivered")) == 4)

    causes = [event["cause"] for event in server.events("webhook failed")]
    assert causes[:3] == ["HTTP 429", "HTTP 307", "timeout"] and "ProtocolError" in causes[3]
    assert {request.path for request in receiver.requests} == {f"/hook/{SECRET}"}
    refused, again, *_ = (each for each in receiver.requests if each.message["model"] == "a")
    assert again.message == refused.message and again.time - refused.time >= 5
    eventually(lambda: metric(server, "pending") == metric(server, "oldest_seconds") == 0)
    assert metric(server, "attempts_total", result="failed") == 4
    paths = "/metrics", "/ui", "/ui/models/a/calibration", "/v1/models/a/monitoring"
    shown = [server.log_file.read_text(), *(server.http.get(path).text for path in paths)]
    assert not any(SECRET in text for text in shown)


def test_a_message_outlasts_a_crash_and_a_restore_but_not_its_model(
    start, store, receiver, tmp_path
):
    receiver.status = 503
    server = start(**receiver.settings, alert_webhook_seconds=2)
    for name in ("risk", "gone"):
        firing_model(server, name)
    eventually(lambda: metric(server, "pending") == 2)
    assert metric(server, "oldest_seconds") > 0
    expect(204, server.http.delete("/v1/models/gone", params={"force": True}))
    refused = receiver.wait_for(1)[0]
    server.kill()
    run("backup", tmp_path / "backup", **store.settings).check_returncode()
    store.replace_rows(store.rows() | {"outbox": []})
    run("restore", tmp_path / "backup", "--replace", **store.settings).check_returncode()
    receiver.status, receiver.requests = 204, []

    start(**receiver.settings)

    eventually(lambda: not store.rows()["outbox"])
    assert receiver.wait_for(1) == [refused]


@pytest.mark.setups("folder")
def test_a_server_without_a_url_leaves_messages_to_others_for_an_hour(start, store, receiver):
    server = start()
    for name in ("old", "new"):
        firing_model(server, name).get()
    assert metric(server, "pending") == 0
    server.kill()
    rows = store.rows()
    next(row for row in rows["outbox"] if row["model"] == "old")["due_at"] -= 3601
    store.replace_rows(rows)

    start()
    eventually(lambda: len(store.rows()["outbox"]) == 1)
    start(**receiver.settings)

    assert [message["model"] for message in receiver.wait_for(1)] == ["new"]


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/", "", "http://127.0.0.1:", "https:///"])
def test_a_mistaken_url_stops_the_start_without_being_shown(url, tmp_path):
    result = run("serve", data_dir=tmp_path, port=0, alert_webhook_url=url + SECRET)
    assert result.returncode and "alert_webhook_url is not a URL" in result.stderr
    assert SECRET not in result.stdout + result.stderr


def test_the_outbox_is_bounded_and_gives_a_message_to_one_sender(store, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_MESSAGES", 2)
    names = set(Settings.__struct_fields__) & set(store.settings)
    with closing(Database(Settings(**{name: str(store.settings[name]) for name in names}))) as db:
        db.migrate()
        for number in range(3):
            with db.write() as connection:
                outbox.enqueue(connection, "test", "risk", "<!channel> & \0", number=number)
        box = outbox.Outbox(db)
        first, second = box.claim(0), box.claim(60)
        taken_over = box.claim(60)
        box.postpone(first, 0)

        assert (taken_over.id, taken_over.attempts, box.claim(60)) == (first.id, 2, None)
        bodies = [json.loads(message.body) for message in (first, second)]
        assert [body["number"] for body in bodies] == [1, 2]
        assert bodies[0]["text"] == "&lt;!channel&gt; &amp; \0"
