"""Submitting jobs, following them and cancelling them."""

import asyncio
import hashlib
import re
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import msgspec

from chartwise import LimitExceeded, Limits
from chartwise.errors import quoted
from chartwise_service import codecs
from chartwise_service.codecs.forms import FitForm
from chartwise_service.errors import Conflict, NotFound, Overloaded, Unavailable
from chartwise_service.names import check_name
from chartwise_service.storage import queue
from chartwise_service.storage.database import Database
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.queue import UNFINISHED, Job, Task
from chartwise_service.storage.trash import empty_trash, put_unowned
from chartwise_service.usecases.catalog import Catalog
from chartwise_service.usecases.fitting.failures import as_error
from chartwise_service.usecases.fitting.worker import Worker
from chartwise_service.usecases.inspection import inspect_table

Action = Literal["fit", "import"]
_QUICK_CHECK_SIZE = 2**20
_OUTAGE_PATIENCE_SECONDS = 10


class Jobs:
    def __init__(
        self,
        database: Database,
        objects: Objects,
        catalog: Catalog,
        workers: Sequence[Worker],
        limits: Limits,
        most_queued: int,
    ) -> None:
        self._database, self._objects, self._catalog = database, objects, catalog
        self._workers, self._limits, self._most_queued = workers, limits, most_queued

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
                if job := queue.add(connection, name, task, key_hash, fingerprint):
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
        await asyncio.to_thread(self._tidy_up, job)
        if job.failure is not None:
            raise as_error(job.failure)
        if job.version is None:
            raise Conflict("The job was cancelled.", "job_cancelled")
        return job.version

    def get(self, job_id: str) -> Job:
        if re.fullmatch("[0-9a-f]{32}", job_id):
            with self._database.read() as connection:
                if job := queue.find(connection, id=job_id):
                    return job
        raise NotFound(f"There is no job {quoted([job_id])}.", "job_not_found")

    def cancel(self, job_id: str) -> Job:
        """A job that has ended stays as it is."""
        job = self.get(job_id)
        with self._database.write() as connection:
            queue.cancel(connection, job)
        empty_trash(self._database, self._objects)
        return self.get(job_id)

    def _admit(self, name: str, key_hash: str | None, fingerprint: str | None) -> Job | None:
        """Return the job that this request repeats, or check that there is room for a new one."""
        with self._database.read() as connection:
            if key_hash and (job := queue.find(connection, model=name, idempotency_key=key_hash)):
                if job.fingerprint != fingerprint:
                    raise Conflict(
                        "This Idempotency-Key was used for a different request; choose a new one.",
                        "idempotency_key_reused",
                    )
                return job
            if queue.count_unfinished(connection)["queued"] >= self._most_queued:
                raise Overloaded(f"{self._most_queued} jobs are waiting already; try again later.")
        return None

    def _tidy_up(self, job: Job) -> None:
        if job.fingerprint is None:
            with self._database.write() as connection:
                queue.remove(connection, job)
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
