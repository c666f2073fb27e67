"""A worker: a thread that leases jobs, runs each in its child process, and commits the result."""

import threading
import time
from contextlib import suppress

from chartwise import ChartwiseError, LimitExceeded
from chartwise_service.errors import FitFailed, Unavailable
from chartwise_service.logs import log
from chartwise_service.metrics import Metrics
from chartwise_service.settings import Settings
from chartwise_service.storage import changes, queue
from chartwise_service.storage.database import Database
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.queue import Failure, Job
from chartwise_service.storage.records import Draft
from chartwise_service.storage.trash import discard, empty_trash
from chartwise_service.usecases.catalog import Catalog
from chartwise_service.usecases.fitting.failures import as_failure
from chartwise_service.usecases.fitting.process import FitProcess, ProcessDied

_POLL_SECONDS = 0.25
# An idle child holds as much memory as the server, but takes a second or two to start.
_IDLE_SECONDS = 60.0


class _Interrupted(Exception):
    """The job was cancelled or passed to another worker, or this worker is stopping."""


class Worker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        objects: Objects,
        catalog: Catalog,
        metrics: Metrics,
    ) -> None:
        self._settings, self._database, self._objects = settings, database, objects
        self._catalog, self._metrics = catalog, metrics
        self._process = FitProcess(settings)
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="worker", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Give any running job back to the queue."""
        self._stopping.set()
        self.wake()
        self._thread.join()

    def _work(self) -> None:
        idle_since = time.monotonic()
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                if job := self._lease():
                    self._attempt(job)
                    idle_since = time.monotonic()
                    continue
            except Unavailable:
                # Any lease runs out, and the job starts again after the outage.
                pass
            except Exception:
                log.exception("worker fault")
                self._process.stop()
            if time.monotonic() - idle_since > _IDLE_SECONDS:
                self._process.stop()
            self._woken.wait(_POLL_SECONDS)
        self._process.stop()

    def _lease(self) -> Job | None:
        with self._database.read() as connection:
            if not queue.has_work(connection):
                return None
        with self._database.write() as connection:
            return queue.lease_next(connection, self._settings.job_lease_seconds)

    def _attempt(self, job: Job) -> None:
        started = time.monotonic()
        try:
            result = self._run(job)
            outcome = self._commit(job, result) if isinstance(result, Draft) else "failed"
        except (ProcessDied, _Interrupted) as error:
            self._process.stop()
            died = isinstance(error, ProcessDied)
            outcome = "died" if died else "interrupted"
            with self._database.write() as connection:
                queue.requeue(connection, job, counts_as_attempt=died)
        else:
            if isinstance(result, Failure):
                with self._database.write() as connection:
                    queue.fail(connection, job, result)
        seconds = time.monotonic() - started
        self._metrics.job_seconds.labels(outcome).observe(seconds)
        log.info(
            "job ended", job=job.id, model=job.model, outcome=outcome, seconds=round(seconds, 3)
        )
        empty_trash(self._database, self._objects)

    def _run(self, job: Job) -> Draft | Failure:
        settings = self._settings
        if job.attempts > settings.job_attempts:
            return as_failure(_kept_dying(settings))
        self._process.start(job.task)
        progress = 0.0
        started = renewed = time.monotonic()
        while True:
            message = self._process.receive(_POLL_SECONDS)
            if isinstance(message, Draft | Failure):
                return message
            progress = max(progress, message or 0.0)
            now = time.monotonic()
            if now - started > settings.fit_seconds:
                self._process.stop()
                return as_failure(_too_slow(settings))
            if self._stopping.is_set():
                raise _Interrupted
            if now - renewed > min(0.5, settings.job_lease_seconds / 4):
                renewed = now
                self._renew(job, progress)

    def _renew(self, job: Job, progress: float) -> None:
        # A fit goes on through an outage. The lease decides at the end whether it counts.
        with suppress(Unavailable), self._database.write() as connection:
            if not queue.renew(connection, job, self._settings.job_lease_seconds, progress):
                raise _Interrupted

    def _commit(self, job: Job, draft: Draft) -> str:
        """Make the version and finish the job in one transaction, so that it has one at most."""
        while True:
            try:
                return self._try_commit(job, draft)
            except Unavailable:
                if self._stopping.wait(_POLL_SECONDS):
                    raise

    def _try_commit(self, job: Job, draft: Draft) -> str:
        with self._catalog.change(job.model) as (connection, index):
            # An earlier try may have committed without our hearing of it.
            if any(entry.artifact == draft.artifact for entry in index.entries.values()):
                return "succeeded"
            if not queue.renew(connection, job, self._settings.job_lease_seconds, 1.0):
                discard(connection, draft.artifact.key)
                return "interrupted"
            version = changes.add_version(connection, self._objects, index, draft)
            queue.succeed(connection, job, version)
        log.info("version created", model=job.model, version=version, kind=draft.facts.kind)
        return "succeeded"


def _kept_dying(settings: Settings) -> ChartwiseError:
    return FitFailed(
        f"The fit's process died {settings.job_attempts} times, most likely for want of memory; "
        "send a smaller table, or give fits more memory.",
        "fit_died",
    )


def _too_slow(settings: Settings) -> ChartwiseError:
    return LimitExceeded(
        f"The fit passed its time limit of {settings.fit_seconds:g} seconds; "
        "send a smaller table or fewer candidates.",
        "time_limit",
    )
