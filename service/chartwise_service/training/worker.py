"""A worker: a thread that leases jobs, runs each in its child process, and commits the result."""

import threading
import time
from contextlib import suppress

from prometheus_client import Histogram

from chartwise import ChartwiseError
from chartwise_service.infrastructure.child_process import ProcessDied
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Failure, Unavailable, as_error, as_failure
from chartwise_service.infrastructure.extras import require_extra
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.infrastructure.trash import discard, empty_trash
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.records import Draft
from chartwise_service.training import errors, store
from chartwise_service.training.process import FitProcess
from chartwise_service.training.store import Job

_POLL_SECONDS = 0.25
# A fit can fill a gigabyte in a second.
_WATCH_SECONDS = 0.02
# An idle child holds as much memory as the server, but takes a second or two to start.
_IDLE_SECONDS = 60.0
_IDLE_BYTES = 512 * 2**20


class _Interrupted(Exception):
    """The job was cancelled or passed to another worker, or this worker is stopping."""


class Worker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        objects: ObjectStore,
        catalog: Catalog,
        durations: Histogram,
    ) -> None:
        if settings.dask_scheduler is not None:
            require_extra("dask", "distributed", "A Dask cluster")
        self._settings, self._database, self._objects = settings, database, objects
        self._catalog, self._durations = catalog, durations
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
            if not store.has_work(connection):
                return None
        with self._database.write() as connection:
            return store.lease_next(connection, self._settings.job_lease_seconds)

    def _attempt(self, job: Job) -> None:
        started = time.monotonic()
        try:
            self._commit(job, self._run(job))
            outcome = "succeeded"
        except (ProcessDied, _Interrupted, ChartwiseError) as error:
            # The pause keeps a long fit from being redone without a break through an outage.
            outcome = self._give_up(job, error, pause=max(1.0, time.monotonic() - started))
        seconds = time.monotonic() - started
        self._durations.labels(outcome).observe(seconds)
        log.info(
            "job ended", job=job.id, model=job.model, outcome=outcome, seconds=round(seconds, 3)
        )
        if self._process.memory() > _IDLE_BYTES:
            self._process.stop()
        empty_trash(self._database, self._objects)

    def _give_up(self, job: Job, error: Exception, pause: float) -> str:
        with self._database.write() as connection:
            if not isinstance(error, ChartwiseError):
                died = isinstance(error, ProcessDied)
                store.requeue(connection, job, 0, counts_as_attempt=died)
                return "died" if died else "interrupted"
            if isinstance(error, Unavailable) and not job.task.is_awaited:
                store.requeue(connection, job, pause, counts_as_attempt=False)
                return "postponed"
            store.fail(connection, job, as_failure(error))
            return "failed"

    def _run(self, job: Job) -> Draft:
        if job.attempts > self._settings.job_attempts:
            raise errors.kept_dying(self._settings.job_attempts)
        self._process.start(job.task)
        try:
            result = self._supervise(job)
        except BaseException:
            self._process.stop()
            raise
        if isinstance(result, Failure):
            raise as_error(result)
        return result

    def _supervise(self, job: Job) -> Draft | Failure:
        settings, progress = self._settings, 0.0
        started = renewed = time.monotonic()
        while not self._stopping.is_set():
            message = self._process.receive(_WATCH_SECONDS)
            if isinstance(message, Draft | Failure):
                return message
            progress = max(progress, message or 0.0)
            now = time.monotonic()
            if now - started > settings.fit_seconds:
                raise errors.too_slow(settings.fit_seconds)
            if settings.fit_memory_bytes and self._process.memory() > settings.fit_memory_bytes:
                raise errors.out_of_memory()
            if now - renewed > min(0.5, settings.job_lease_seconds / 4):
                renewed = now
                self._renew(job, progress)
        raise _Interrupted

    def _renew(self, job: Job, progress: float) -> None:
        # A fit goes on through an outage. The lease decides at the end whether it counts.
        with suppress(Unavailable), self._database.write() as connection:
            if not store.renew(connection, job, self._settings.job_lease_seconds, progress):
                raise _Interrupted

    def _commit(self, job: Job, draft: Draft) -> None:
        """Wait out an outage, so that the fit need not be redone, unless a caller should hear."""
        while True:
            try:
                return self._try_commit(job, draft)
            except Unavailable as error:
                hopeless = job.task.is_awaited or error.code == "upload_expired"
                if hopeless and error.code != "database_unavailable":
                    raise
            if self._stopping.wait(_POLL_SECONDS):
                raise _Interrupted
            self._renew(job, 1.0)

    def _try_commit(self, job: Job, draft: Draft) -> None:
        """Make the version and finish the job in one transaction, so that it has one at most."""
        with self._catalog.change(job.model) as (connection, index):
            if is_held := store.renew(connection, job, self._settings.job_lease_seconds, 1.0):
                version = registry_store.add_version(connection, self._objects, index, draft)
                store.succeed(connection, job, version)
            elif any(entry.artifact == draft.artifact for entry in index.entries.values()):
                # An earlier try committed without our hearing of it.
                return
            else:
                discard(connection, draft.artifact.key)
        if not is_held:
            raise _Interrupted
        log.info("version created", model=job.model, version=version, kind=draft.facts.kind)
