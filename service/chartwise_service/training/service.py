"""Submitting jobs, following them and cancelling them."""

import asyncio
import hashlib
import re
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Literal

import msgspec

from chartwise import LimitExceeded, Limits
from chartwise.errors import quoted
from chartwise_service import codecs
from chartwise_service.codecs.forms import FitForm
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import (
    Conflict,
    NotFound,
    Overloaded,
    Unavailable,
    as_error,
)
from chartwise_service.infrastructure.lifecycle import periodically
from chartwise_service.infrastructure.limits import limits_of
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.names import check_name
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.infrastructure.trash import empty_trash, put_unowned
from chartwise_service.registry.catalog import Catalog
from chartwise_service.training import store
from chartwise_service.training.inspection import inspect_table
from chartwise_service.training.store import UNFINISHED, Job, Task
from chartwise_service.training.worker import Worker

Action = Literal["fit", "import"]
_QUICK_CHECK_SIZE = 2**20
_OUTAGE_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.5
_PRUNE_SECONDS = 60.0
_SECONDS = (0.1, 0.5, 2, 10, 30, 120, 600, 3600)


class Jobs:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        objects: ObjectStore,
        catalog: Catalog,
        metrics: Metrics,
    ) -> None:
        self._database, self._objects, self._catalog = database, objects, catalog
        self._limits, self._max_queued = limits_of(settings), settings.max_queued_jobs
        self._unfinished = metrics.gauge("jobs", "Unfinished jobs of all replicas.", "state")
        durations = metrics.histogram(
            "job_duration_seconds",
            "Time of each attempt at a fit or an import, by how it ended.",
            "outcome",
            buckets=_SECONDS,
        )
        self._workers = [
            Worker(settings, database, objects, catalog, durations)
            for _ in range(settings.fit_workers)
        ]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Run jobs for the length of the block."""
        for worker in self._workers:
            worker.start()
        try:
            yield
        finally:
            for worker in self._workers:
                worker.stop()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run jobs and look after their queue, for the length of the block."""
        with self.working():
            async with periodically({self._count: _POLL_SECONDS, self._prune: _PRUNE_SECONDS}):
                yield

    def submit(
        self, name: str, action: Action, payload: codecs.Payload, key: str | None, *, awaited: bool
    ) -> Job:
        """Queue a job, or find the one that has this idempotency key."""
        check_name(name)
        if action == "fit" and not awaited:
            _check_if_small(payload, self._limits)
        key_hash = None if key is None else hashlib.sha256(key.encode()).hexdigest()
        fingerprint = None if key is None else _fingerprint(action, payload)
        # A second round is needed if a twin request takes the key first.
        while not (job := self._admit(name, key_hash, fingerprint)):
            upload_key = f"uploads/{uuid.uuid4().hex}"
            task = Task(action, upload_key, payload.content_type, payload.query, awaited)
            put_unowned(self._database, self._objects, upload_key, payload.body)
            with self._database.write() as connection:
                if job := store.add(connection, name, task, key_hash, fingerprint):
                    break
        for worker in self._workers:
            worker.wake()
        return job

    async def wait(self, job: Job) -> int:
        """Return the number of the job's version, or raise its error."""
        started = last_seen = time.monotonic()
        while job.state in UNFINISHED:
            await asyncio.sleep(min(0.25, 0.005 + (time.monotonic() - started) / 20))
            try:
                job = await asyncio.to_thread(self.get, job.id)
                last_seen = time.monotonic()
            except Unavailable:
                if time.monotonic() - last_seen > _OUTAGE_PATIENCE_SECONDS:
                    raise
        await asyncio.to_thread(self._clean_up, job)
        if job.failure is not None:
            raise as_error(job.failure)
        if job.version is None:
            raise Conflict("The job was cancelled.", "job_cancelled")
        return job.version

    def get(self, job_id: str) -> Job:
        if re.fullmatch("[0-9a-f]{32}", job_id):
            with self._database.read() as connection:
                if job := store.find(connection, id=job_id):
                    return job
        raise NotFound(f"There is no job {quoted([job_id])}.", "job_not_found")

    def cancel(self, job_id: str) -> Job:
        """A job that has ended stays as it is."""
        job = self.get(job_id)
        with self._database.write() as connection:
            store.cancel(connection, job)
        empty_trash(self._database, self._objects)
        return self.get(job_id)

    async def _count(self) -> None:
        def count() -> None:
            with self._database.read() as connection:
                for state, n_jobs in store.count_unfinished(connection).items():
                    self._unfinished.labels(state).set(n_jobs)

        await asyncio.to_thread(count)

    async def _prune(self) -> None:
        def prune() -> None:
            with self._database.write() as connection:
                store.remove_old(connection)

        await asyncio.to_thread(prune)

    def _admit(self, name: str, key_hash: str | None, fingerprint: str | None) -> Job | None:
        """Return the job that this request repeats, or check that there is room for a new one."""
        with self._database.read() as connection:
            if key_hash and (job := store.find(connection, model=name, idempotency_key=key_hash)):
                if job.fingerprint != fingerprint:
                    raise Conflict(
                        "This Idempotency-Key was used for a different request; choose a new one.",
                        "idempotency_key_reused",
                    )
                return job
            if store.count_unfinished(connection)["queued"] >= self._max_queued:
                raise Overloaded(f"{self._max_queued} jobs are waiting already; try again later.")
        return None

    def _clean_up(self, job: Job) -> None:
        if job.fingerprint is None:
            with self._database.write() as connection:
                store.remove(connection, job)
        empty_trash(self._database, self._objects)
        self._catalog.refresh_model(job.model)


def _check_if_small(payload: codecs.Payload, limits: Limits) -> None:
    """Report a small request's mistakes at once. What unpacks to more is left to the job."""
    if len(payload.body) <= _QUICK_CHECK_SIZE:
        small = replace(limits, cells=_QUICK_CHECK_SIZE, artifact_bytes=_QUICK_CHECK_SIZE)
        with suppress(LimitExceeded):
            inspect_table(codecs.decode(payload, FitForm, small))


def _fingerprint(action: Action, payload: codecs.Payload) -> str:
    """Equal for equal requests, though clients choose a new multipart boundary each time."""
    digest = hashlib.sha256(msgspec.json.encode([action, payload.query], order="sorted"))
    body, start = memoryview(payload.body), 0
    if boundary := re.search(r'boundary="?([^";]+)', payload.content_type):
        for match in re.finditer(re.escape(boundary[1].encode()), payload.body):
            digest.update(body[start : match.start()])
            start = match.end()
    digest.update(body[start:])
    return digest.hexdigest()
