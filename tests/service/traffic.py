"""Steady use of one model through several replicas, with a ledger of what they acknowledged."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count

import httpx
import pytest

import chartwise
from tests.components import eventually
from tests.service.running import CHART, expect, fit_body, labelled_rows

MODEL = "/v1/models/live"
ROWS = labelled_rows(3, seed=10**6)["X"]


@cache
def right_answer(seed):
    rows = labelled_rows(seed=seed)
    return chartwise.fit(CHART, rows["X"], rows["y"]).predict(ROWS)["probability"].tolist()


class Traffic:
    """`urls` is what a load balancer would send to. Every refusal or break counts in `failures`."""

    def __init__(self, urls):
        self.urls, self.failures = list(urls), Counter()
        self.answers, self.recorded, self.labelled = [], [], []
        self.versions, self.jobs, self.promoted = {}, {}, []
        self._http = httpx.Client(timeout=120)
        self._seeds, self._ids, self._stopping = count(), count(), threading.Event()
        self._threads = ThreadPoolExecutor(8)

    def __enter__(self):
        self._fit(awaited=True)
        duties = [
            (self._predict, 0.03),
            (self._predict, 0.03),
            (self._label, 0.1),
            (lambda: self._fit(awaited=True), 0.5),
            (lambda: self._fit(awaited=False), 1),
            (self._promote, 0.3),
        ]
        self._running = [self._threads.submit(self._repeat, *duty) for duty in duties]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._threads.shutdown()
        self._http.close()
        for duty in self._running:
            duty.result()

    def await_progress(self):
        """Wait until every kind of request has succeeded again."""
        ledgers = (self.recorded, self.labelled, self.versions, self.jobs, self.promoted)
        for ledger, before in [(ledger, len(ledger)) for ledger in ledgers]:
            eventually(lambda ledger=ledger, before=before: len(ledger) > before, seconds=120)

    def audit(self, server):
        """Check that nothing acknowledged is lost or doubled, and that no answer was wrong."""
        for url, seed in self.jobs.items():
            self.versions[server.job(url, "succeeded")["version"]] = seed
        listed = _items(server, "/versions")
        seeds = {item["version"]: int(item["description"]) for item in listed}
        assert self.versions.items() <= seeds.items()
        assert len(set(seeds.values())) == len(seeds)

        for number in seeds:
            reply = server.use("live", "predict", {"version": number}, X=ROWS)
            self.answers.append((number, reply["probability"]))
        for number, answer in self.answers:
            assert answer == pytest.approx(right_answer(seeds[number]), abs=1e-12)

        moves = (move["version"] for move in _items(server, "/aliases/production/history"))
        assert all(number in moves for number in self.promoted)

        assert expect(
            200, server.http.post(f"{MODEL}/outcomes", json=_outcomes(self.labelled))
        ) == {
            "accepted": 0,
            "repeated": len(self.labelled),
            "unknown": [],
        }
        reply = server.http.post(f"{MODEL}/outcomes", json=_outcomes(self.recorded))
        assert expect(200, reply)["unknown"] == []

    def _repeat(self, duty, pause):
        while not self._stopping.wait(pause):
            duty()

    def _send(self, method, path, **options):
        """The reply, or None if the request was put off or cut off."""
        try:
            reply = self._http.request(method, random.choice(self.urls) + MODEL + path, **options)
        except httpx.TransportError as error:
            self.failures[type(error).__name__] += 1
            return None
        if reply.status_code in (429, 503):
            self.failures[reply.json()["code"]] += 1
            return None
        assert reply.is_success, reply.text
        return reply

    def _predict(self):
        ids = [f"event-{next(self._ids)}" for _ in ROWS]
        if reply := self._send("POST", "/predict", json={"X": ROWS, "ids": ids}):
            answer = reply.json()
            self.answers.append((answer["version"], answer["probability"]))
            if answer["recorded"]:
                self.recorded += ids
            else:
                self.failures["unrecorded"] += 1

    def _label(self):
        ids = self.recorded[len(self.labelled) :][:100]
        if ids and (reply := self._send("POST", "/outcomes", json=_outcomes(ids))):
            assert reply.json()["unknown"] == []
            self.labelled += ids

    def _fit(self, awaited):
        seed = next(self._seeds)
        body = fit_body(description=str(seed), **labelled_rows(seed=seed))
        headers = {"Idempotency-Key": str(seed)} | ({} if awaited else {"Prefer": "respond-async"})
        while not (reply := self._send("POST", "/versions", json=body, headers=headers)):
            if self._stopping.wait(0.2):
                return
        if awaited:
            self.versions[reply.json()["version"]] = seed
        else:
            self.jobs[reply.headers["Location"]] = seed

    def _promote(self):
        others = [number for number in list(self.versions) if [number] != self.promoted[-1:]]
        number = random.choice(others or [None])
        if number and self._send("PUT", "/aliases/production", json={"version": number}):
            self.promoted.append(number)


def _items(server, path):
    cursor = ""
    while cursor is not None:
        page = expect(200, server.http.get(MODEL + path, params={"cursor": cursor}))
        yield from page["items"]
        cursor = page["next"]


def _outcomes(ids):
    return {"ids": ids, "y": [int(each[-1]) % 2 for each in ids]}
