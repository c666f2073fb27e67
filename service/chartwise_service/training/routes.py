"""Routes that inspect a table, make versions, and follow the jobs which do so."""

import asyncio
import re
from datetime import datetime
from functools import partial
from typing import Annotated

import msgspec
from litestar import Response, delete, get, post
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.types import Receive, Scope
from msgspec import Meta

from chartwise import Limits
from chartwise_service.codecs import TrainingForm
from chartwise_service.codecs.errors import UnsupportedMediaType
from chartwise_service.codecs.forms import FitForm
from chartwise_service.infrastructure.errors import as_error
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor
from chartwise_service.infrastructure.http.contract import MODEL, Contract, Media
from chartwise_service.infrastructure.http.problems import Problem, as_problem
from chartwise_service.infrastructure.http.requests import (
    AnyRequest,
    Query,
    header,
    parse_query,
    prefix_of,
    read_payload,
    release_body,
)
from chartwise_service.infrastructure.http.router import FastRoute, Reply
from chartwise_service.infrastructure.http.tables import TableCodec
from chartwise_service.infrastructure.names import check_name
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.registry.records import Version
from chartwise_service.registry.routes import ZIP, created
from chartwise_service.registry.service import Versions
from chartwise_service.training import store
from chartwise_service.training.inspection import Inspection, inspect_table
from chartwise_service.training.service import Action, Jobs

_JOB = "/v1/jobs/{job_id:str}"
_HEADERS = {
    "Prefer": "`respond-async` answers at once, with a job.",
    "Idempotency-Key": "A repeat of the request with the same key returns the first result.",
}
_EXAMPLE = {
    "spec": {
        "kind": "chart",
        "geometry": "simplex",
        "directions": "pls",
        "support_size": 4,
        "dimension": 1,
        "ridge": 1,
    },
    "features": ["taxon_a", "taxon_b", "taxon_c", "taxon_d"],
    "X": [
        [90, 80, 20, 9],
        [95, 70, 30, 12],
        [70, 90, 25, 10],
        [60, 95, 35, 13],
        [85, 82, 28, 11],
        [75, 88, 22, 8],
    ],
    "y": [1, 1, 0, 0, 1, 0],
}


class Job(msgspec.Struct):
    """A fit or an import. `progress` runs from 0 to 1."""

    id: str
    state: store.JobState
    progress: float
    model: str
    version: int | None
    error: Problem | None
    created_at: datetime

    @classmethod
    def of(cls, job: store.Job) -> "Job":
        error = None if job.failure is None else as_problem(as_error(job.failure))
        return cls(job.id, job.state, job.progress, job.model, job.version, error, job.created_at)


class ImportQuery(Query, frozen=True):
    description: Annotated[str, Meta(description="A note kept with the version.")] = ""


@post(
    MODEL + "/versions",
    contract=Contract(
        "manage",
        {201: Version, 202: Job},
        body=FitForm,
        headers=_HEADERS,
        takes_files=True,
        example=_EXAMPLE,
    ),
)
async def fit(
    request: AnyRequest,
    settings: NamedDependency[Settings],
    jobs: NamedDependency[Jobs],
    versions: NamedDependency[Versions],
    name: FromPath[str],
) -> Response[Version | Job]:
    """Fit a new version. A model's first version gets the alias `production`."""
    return await _make_version(request, settings, jobs, versions, name, "fit")


@post(
    MODEL + "/artifacts",
    contract=Contract(
        "manage", {201: Version, 202: Job}, body=Media((ZIP,)), query=ImportQuery, headers=_HEADERS
    ),
)
async def import_artifact(
    request: AnyRequest,
    settings: NamedDependency[Settings],
    jobs: NamedDependency[Jobs],
    versions: NamedDependency[Versions],
    name: FromPath[str],
) -> Response[Version | Job]:
    """Add an exported or saved artifact as a new version."""
    parse_query(request, ImportQuery)
    if header(request.scope, b"content-type").startswith(
        ("multipart/", "text/", "application/json")
    ):
        raise UnsupportedMediaType(f"Send the artifact as the whole body, with the type {ZIP}.")
    return await _make_version(request, settings, jobs, versions, name, "import")


@get(_JOB, contract=Contract("read", {200: Job}))
async def get_job(jobs: NamedDependency[Jobs], job_id: FromPath[str]) -> Job:
    """Show a job."""
    return Job.of(await asyncio.to_thread(jobs.get, job_id))


@delete(_JOB, status_code=200, contract=Contract("manage", {200: Job}))
async def cancel_job(jobs: NamedDependency[Jobs], job_id: FromPath[str]) -> Job:
    """Cancel a job. One that has ended stays as it is."""
    return Job.of(await asyncio.to_thread(jobs.cancel, job_id))


async def _make_version(
    request: AnyRequest,
    settings: Settings,
    jobs: Jobs,
    versions: Versions,
    name: str,
    action: Action,
) -> Response[Version | Job]:
    check_name(name)
    scope = request.scope
    payload = await read_payload(scope, request.receive, settings.max_training_bytes)
    key = header(scope, b"idempotency-key") or None
    awaited = not re.search(r"\brespond-async\b", header(scope, b"prefer"), re.IGNORECASE)
    job = await asyncio.to_thread(jobs.submit, name, action, payload, key, awaited=awaited)
    if not awaited:
        location = f"{prefix_of(scope)}/v1/jobs/{job.id}"
        headers = {"Location": location, "Preference-Applied": "respond-async"}
        return Response(Job.of(job), status_code=202, headers=headers)
    # The store has the body now, and the wait may be long.
    del payload
    release_body(scope)
    return await created(request, versions, name, await jobs.wait(job))


_INSPECT = Contract(
    "predict",
    {200: Inspection},
    body=TrainingForm,
    takes_files=True,
    example={"X": [{"age": 41, "plan": "basic"}, {"age": None, "plan": "basic"}]},
)


async def _inspect(
    scope: Scope, receive: Receive, settings: Settings, limits: Limits, executor: BoundedExecutor
) -> Reply:
    codec = await TableCodec.read(scope, receive, _INSPECT, settings)
    request = await executor.run(*codec.decoding(limits))
    inspection = await executor.run(LONG, partial(inspect_table, request))
    return await executor.run(*codec.encoding(msgspec.structs.asdict(inspection)), admitted=True)


ROUTES = [
    fit,
    import_artifact,
    FastRoute(
        "/v1/tables/inspect",
        "inspect_table",
        "Show how a fit would read a table. Nothing is stored.",
        _INSPECT,
        _inspect,
    ),
    get_job,
    cancel_job,
]
