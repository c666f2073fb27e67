"""The job queue. A worker holds a job by a lease, which it must renew, and which fences it."""

import time
import uuid
from datetime import datetime
from typing import Any, Literal, TypeAlias

import msgspec
import sqlalchemy as sa

from chartwise_service.infrastructure.database.engine import upsert
from chartwise_service.infrastructure.database.tables import jobs
from chartwise_service.infrastructure.errors import Failure
from chartwise_service.infrastructure.trash import adopt, discard
from chartwise_service.registry.records import as_time

JobState: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[JobState, ...] = ("queued", "running")
_KEPT_SECONDS = 7 * 24 * 3600


class Task(msgspec.Struct, frozen=True):
    """A request as it arrived. Its body waits in the object store, at `upload_key`."""

    action: Literal["fit", "import"]
    upload_key: str
    content_type: str
    query: dict[str, str]
    is_awaited: bool = False
    """Whether its request is still open, so that an outage can be reported rather than endured."""


class Job(msgspec.Struct, frozen=True):
    id: str
    model: str
    state: JobState
    task: Task
    fingerprint: str | None
    progress: float
    attempts: int
    lease: str | None
    version: int | None
    failure: Failure | None
    created_at: datetime


def add(
    connection: sa.Connection,
    model: str,
    task: Task,
    idempotency_key: str | None,
    fingerprint: str | None,
) -> Job | None:
    """Queue a job, unless another has its idempotency key."""
    statement = upsert(connection, jobs).values(
        id=uuid.uuid4().hex,
        model=model,
        state="queued",
        task=msgspec.json.encode(task).decode(),
        idempotency_key=idempotency_key,
        fingerprint=fingerprint,
        progress=0.0,
        attempts=0,
        lease_until=0.0,
        created_at=time.time(),
    )
    job = _first(connection, statement.on_conflict_do_nothing().returning(jobs))
    (discard if job is None else adopt)(connection, task.upload_key)
    return job


def find(connection: sa.Connection, **columns: str) -> Job | None:
    return _first(connection, jobs.select().filter_by(**columns))


def unfinished(connection: sa.Connection, model: str | None = None) -> list[Job]:
    query = jobs.select().where(jobs.c.state.in_(UNFINISHED))
    if model is not None:
        query = query.filter_by(model=model)
    return [_job(row) for row in connection.execute(query.order_by(jobs.c.created_at))]


def count_unfinished(connection: sa.Connection) -> dict[str, int]:
    query = sa.select(jobs.c.state, sa.func.count()).where(jobs.c.state.in_(UNFINISHED))
    counts = {row[0]: row[1] for row in connection.execute(query.group_by(jobs.c.state))}
    return {state: counts.get(state, 0) for state in UNFINISHED}


def has_work(connection: sa.Connection) -> bool:
    return connection.scalar(_next_free()) is not None


def lease_next(connection: sa.Connection, seconds: float) -> Job | None:
    """Take the oldest job that is queued, or whose worker has gone silent."""
    job_id = connection.scalar(_next_free().with_for_update(skip_locked=True))
    if job_id is None:
        return None
    statement = jobs.update().filter_by(id=job_id)
    statement = statement.values(
        state="running",
        progress=0.0,
        attempts=jobs.c.attempts + 1,
        lease=uuid.uuid4().hex,
        lease_until=time.time() + seconds,
    )
    return _first(connection, statement.returning(jobs))


def renew(connection: sa.Connection, job: Job, seconds: float, progress: float) -> bool:
    """False if the job was cancelled, or has passed to another worker."""
    values = {"lease_until": time.time() + seconds, "progress": progress}
    return connection.execute(_update_held(job).values(values)).rowcount == 1


def requeue(connection: sa.Connection, job: Job, pause: float, *, counts_as_attempt: bool) -> None:
    attempts = job.attempts if counts_as_attempt else job.attempts - 1
    values = {"state": "queued", "lease": None, "lease_until": time.time() + pause}
    connection.execute(_update_held(job).values(**values, attempts=attempts, progress=0.0))


def succeed(connection: sa.Connection, job: Job, version: int) -> None:
    connection.execute(_update_held(job).values(state="succeeded", progress=1.0, version=version))
    discard(connection, job.task.upload_key)


def fail(connection: sa.Connection, job: Job, failure: Failure) -> None:
    text = msgspec.json.encode(failure).decode()
    _abandon(connection, job, _update_held(job).values(state="failed", failure=text))


def cancel(connection: sa.Connection, job: Job) -> None:
    statement = jobs.update().where(jobs.c.id == job.id, jobs.c.state.in_(UNFINISHED))
    _abandon(connection, job, statement.values(state="cancelled"))


def cancel_all(connection: sa.Connection, model: str) -> None:
    """For a model that is being deleted. Left to run, its jobs would bring it back."""
    for job in unfinished(connection, model):
        cancel(connection, job)


def remove(connection: sa.Connection, job: Job) -> None:
    connection.execute(jobs.delete().filter_by(id=job.id))


def remove_old(connection: sa.Connection) -> None:
    """A job with an idempotency key stays as long as its version."""
    connection.execute(
        jobs.delete().where(
            jobs.c.state.not_in(UNFINISHED),
            jobs.c.idempotency_key.is_(None),
            jobs.c.created_at < time.time() - _KEPT_SECONDS,
        )
    )


def _abandon(connection: sa.Connection, job: Job, statement: sa.Update) -> None:
    # The key is freed, so that a corrected request can carry it.
    if connection.execute(statement.values(idempotency_key=None)).rowcount:
        discard(connection, job.task.upload_key)


def _next_free() -> sa.Select[Any]:
    free = sa.and_(jobs.c.state.in_(UNFINISHED), jobs.c.lease_until <= time.time())
    return sa.select(jobs.c.id).where(free).order_by(jobs.c.created_at).limit(1)


def _update_held(job: Job) -> sa.Update:
    return jobs.update().filter_by(id=job.id, lease=job.lease, state="running")


def _first(connection: sa.Connection, statement: sa.Executable) -> Job | None:
    row = connection.execute(statement).first()
    return None if row is None else _job(row)


def _job(row: sa.Row[*tuple[Any, ...]]) -> Job:
    return Job(
        id=row.id,
        model=row.model,
        state=row.state,
        task=msgspec.json.decode(row.task, type=Task),
        fingerprint=row.fingerprint,
        progress=row.progress,
        attempts=row.attempts,
        lease=row.lease,
        version=row.version,
        failure=msgspec.json.decode(row.failure, type=Failure) if row.failure else None,
        created_at=as_time(row.created_at),
    )
