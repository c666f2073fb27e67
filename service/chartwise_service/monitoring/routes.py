"""HTTP routes for outcomes, reports, recalibration, settings and erasure."""

import asyncio
import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from litestar import Response, get, post, put
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.types import Receive, Scope
from msgspec import Meta

from chartwise import Limits
from chartwise.data.dataset import as_keys
from chartwise.data.hints import NO_HINTS
from chartwise.errors import InvalidInput, message, option_ref, quoted
from chartwise_service import codecs
from chartwise_service.codecs import forms
from chartwise_service.codecs.media import ARROW, CSV
from chartwise_service.infrastructure.executor import BoundedExecutor
from chartwise_service.infrastructure.http import access
from chartwise_service.infrastructure.http.contract import MODEL, Contract
from chartwise_service.infrastructure.http.requests import (
    AnyRequest,
    Query,
    VersionQuery,
    header,
    parse_fields,
    parse_query,
    query_of,
    read_body,
)
from chartwise_service.infrastructure.http.router import FastRoute, Reply
from chartwise_service.infrastructure.http.tables import TableCodec
from chartwise_service.infrastructure.names import parse_ref
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.monitoring import replies
from chartwise_service.monitoring.erasure import KeyType
from chartwise_service.monitoring.log_reader import Selection
from chartwise_service.monitoring.reports import DEFAULT_PERIODS, TimeRange
from chartwise_service.monitoring.service import Monitoring
from chartwise_service.monitoring.store.streams import MonitoringSettings
from chartwise_service.registry.records import Version
from chartwise_service.registry.routes import created, version_headers
from chartwise_service.registry.service import Page, Versions

T = TypeVar("T")
_LOG_FILE_TYPES = (CSV, ARROW)
Since = Annotated[
    datetime | None,
    Meta(description="Only predictions made from this time on. Without a zone, it is UTC."),
]
Until = Annotated[datetime | None, Meta(description="Only predictions made before this time.")]
MinAge = Annotated[
    Annotated[float, Meta(ge=0, le=1e10)] | None,
    Meta(description="Leave out predictions younger than this, in seconds."),
]


class TimeRangeQuery(VersionQuery, frozen=True):
    since: Since = None
    until: Until = None
    min_age: MinAge = None

    @property
    def time_range(self) -> TimeRange:
        return TimeRange(self.since, self.until, self.min_age)


def parse_time_range_query(request: AnyRequest, query_type: type[T], body: Any = None) -> T:
    """Read a query, with any fields of a body, accepting dates and unescaped time zones."""
    fields = query_of(request.scope)
    for name in fields.keys() & (body or {}).keys():
        raise InvalidInput(f"{name} is in both the query and the body; keep one.", "repeated_field")
    fields |= body or {}
    for name in fields.keys() & {"since", "until"}:
        # A form sends an empty box too.
        if (given := fields.pop(name)) not in ("", None):
            fields[name] = _iso_time(name, given)
    return parse_fields(fields, query_type)


def _iso_time(name: str, given: object) -> str:
    # The + of a zone arrives as a space unless it is escaped.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", str(given))
    with suppress(ValueError):
        # Digits alone could be a year, a date or a count of seconds.
        if not text.isdecimal():
            return datetime.fromisoformat(text).isoformat()
    raise InvalidInput(
        message(
            "{} is {}; write a time such as 2027-01-31 or 2027-01-31T09:00:00Z.",
            option_ref(name),
            quoted([given]),
        )
    )


class CalibrationQuery(TimeRangeQuery, frozen=True):
    by: Annotated[
        str | None, Meta(description="A segment's name. Each of its values gets a report.")
    ] = None


class HistoryQuery(TimeRangeQuery, frozen=True):
    periods: Annotated[int, Meta(ge=2, le=1000, description="The maximum number of periods.")] = (
        DEFAULT_PERIODS
    )


class ComparisonQuery(TimeRangeQuery, frozen=True, kw_only=True):
    against: Annotated[str, Meta(description="The other version: a number, an alias or `latest`.")]


class LogQuery(Query, frozen=True):
    id: Annotated[str | None, Meta(description="Only the records of this id.")] = None
    group: Annotated[str | None, Meta(description="Only the records of this group.")] = None
    version: Annotated[
        str | None, Meta(description="A number, an alias or `latest`. By default, all versions.")
    ] = None
    since: Since = None
    until: Until = None
    labelled: Annotated[
        bool,
        Meta(
            description="Only records with an outcome. As CSV or Arrow, they are a training file: "
            "each id once, with its group, its stored inputs and its `outcome`."
        ),
    ] = False
    limit: Annotated[
        Annotated[int, Meta(ge=1, le=1_000_000)] | None,
        Meta(description="Most records in the reply. By default 100, or for a file all."),
    ] = None
    cursor: Annotated[
        str,
        Meta(
            pattern=r"^([0-9]{1,18}-[0-9]{1,9})?$",
            description="`next` of the previous reply, or its header `Chartwise-Next`.",
        ),
    ] = ""


class Recalibrating(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The predictions to learn from. These fields may also be in the query string.

    Without `since`, they start at the alarm's `onset`, if it is firing.
    Without `min_age`, recent predictions are left out while many of them await an outcome.
    """

    since: Since = None
    until: Until = None
    min_age: MinAge = None


class Erasing(msgspec.Struct, forbid_unknown_fields=True):
    """Exactly one of the two."""

    ids: forms.Ids = None
    groups: forms.Groups = None


_OUTCOMES = Contract(
    "predict",
    {200: replies.Receipt},
    body=forms.OutcomesForm,
    takes_files=True,
    example={"ids": ["visit-1", "visit-2"], "y": [0, 1]},
)


async def add_outcomes(
    scope: Scope,
    receive: Receive,
    settings: Settings,
    limits: Limits,
    executor: BoundedExecutor,
    monitoring: Monitoring,
) -> Reply:
    codec = await TableCodec.read(scope, receive, _OUTCOMES, settings)
    name, hints = scope["path_params"]["name"], NO_HINTS
    # JSON tells text from numbers, where a file leaves that to the model's classes.
    if not codec.payload.body.startswith(b"{"):
        hints = await monitoring.write(monitoring.outcomes.hints, name)
    request = await executor.run(*codec.decoding(limits, hints))
    if overwrite := request.fields.overwrite:
        access.require(scope, "manage")
    receipt = await monitoring.write(
        monitoring.outcomes.add, name, request.ids or [], request.y, overwrite=overwrite
    )
    return await executor.run(*codec.encoding(msgspec.structs.asdict(receipt)), admitted=True)


@get(
    MODEL + "/calibration",
    contract=Contract(
        "read", {200: replies.Calibration | replies.NumericCalibration}, query=CalibrationQuery
    ),
)
async def calibration(
    request: AnyRequest, monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> Response[Any]:
    """Report how well a version's recorded predictions match their outcomes."""
    query = parse_time_range_query(request, CalibrationQuery)
    ref, report = parse_ref(query.version), monitoring.reports.calibration
    return _with_version_headers(
        await monitoring.read(report, name, ref, query.time_range, query.by)
    )


@get(
    MODEL + "/calibration/history",
    contract=Contract("read", {200: replies.History | replies.NumericHistory}, query=HistoryQuery),
)
async def calibration_history(
    request: AnyRequest, monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> Response[Any]:
    """Show Brier loss and its parts, or a regression's errors, coverage and statuses over time."""
    query = parse_time_range_query(request, HistoryQuery)
    ref, history = parse_ref(query.version), monitoring.reports.history
    return _with_version_headers(
        await monitoring.read(history, name, ref, query.time_range, query.periods)
    )


@get(MODEL + "/drift", contract=Contract("read", {200: replies.Drift}, query=TimeRangeQuery))
async def drift(
    request: AnyRequest, monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> Response[Any]:
    """Compare a version's traffic with its validation and training table. It needs no outcomes."""
    query = parse_time_range_query(request, TimeRangeQuery)
    ref = parse_ref(query.version)
    return _with_version_headers(
        await monitoring.read(monitoring.reports.drift, name, ref, query.time_range)
    )


@get(
    MODEL + "/comparison",
    contract=Contract("read", {200: replies.Comparison}, query=ComparisonQuery),
)
async def comparison(
    request: AnyRequest, monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> Response[Any]:
    """Compare the Brier loss or squared error of two versions on the ids that both predicted."""
    query = parse_time_range_query(request, ComparisonQuery)
    refs = parse_ref(query.version), parse_ref(query.against)
    return _with_version_headers(
        await monitoring.read(monitoring.reports.comparison, name, *refs, query.time_range)
    )


@get(
    MODEL + "/predictions",
    contract=Contract(
        "manage", {200: Page[replies.Record]}, query=LogQuery, file_types=_LOG_FILE_TYPES
    ),
)
async def list_predictions(
    request: AnyRequest, monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> Response[bytes]:
    """List recorded predictions with their outcomes, oldest first, or export a training file."""
    query = parse_time_range_query(request, LogQuery)
    media_type = codecs.choose_format(
        header(request.scope, b"accept"), (codecs.JSON, *_LOG_FILE_TYPES)
    )
    ref = None if query.version is None else parse_ref(query.version)
    time_range = TimeRange(query.since, query.until)
    selection = Selection(
        ref, time_range, query.id, query.group, query.labelled, query.limit, query.cursor
    )
    body, cursor = await monitoring.read(monitoring.log.read, name, selection, media_type)
    headers = {"cache-control": "no-store"} | ({"chartwise-next": cursor} if cursor else {})
    return Response(body, media_type=media_type, headers=headers)


@post(
    MODEL + "/recalibrate",
    contract=Contract(
        "manage", {201: Version}, body=Recalibrating, query=TimeRangeQuery, example={}
    ),
)
async def recalibrate(
    request: AnyRequest,
    monitoring: NamedDependency[Monitoring],
    versions: NamedDependency[Versions],
    name: FromPath[str],
) -> Response[Any]:
    """Make a new, unpromoted version whose probabilities fit the recorded outcomes."""
    query = parse_time_range_query(request, TimeRangeQuery, await _optional_fields(request))
    ref = parse_ref(query.version)
    number = await monitoring.read(monitoring.recalibrator.recalibrate, name, ref, query.time_range)
    return await created(request, versions, name, number)


@get(MODEL + "/monitoring", contract=Contract("read", {200: MonitoringSettings}))
async def get_monitoring(
    monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> MonitoringSettings:
    """Show a model's monitoring settings."""
    return await asyncio.to_thread(monitoring.scheduler.settings, name)


@put(
    MODEL + "/monitoring",
    contract=Contract(
        "manage", {200: MonitoringSettings}, body=MonitoringSettings, example={"outcome_wait": 3600}
    ),
)
async def set_monitoring(
    request: AnyRequest, monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> MonitoringSettings:
    """Change some of a model's monitoring settings."""
    parse_query(request, Query)
    body = await read_body(request.scope, request.receive, 2**20)
    settings = codecs.decode_json(body, MonitoringSettings)
    changes = {
        field: getattr(settings, field) for field in codecs.decode_json(body, dict[str, Any])
    }
    return await monitoring.write(monitoring.scheduler.configure, name, changes)


@post(
    MODEL + "/alarm/reset",
    status_code=204,
    contract=Contract("manage", {204: None}, query=VersionQuery),
)
async def reset_alarm(
    request: AnyRequest, monitoring: NamedDependency[Monitoring], name: FromPath[str]
) -> None:
    """Turn a version's alarm off, and restart it with the next prediction."""
    if fields := await _optional_fields(request):
        raise InvalidInput(f"A reset takes no body, but has {quoted(fields)}; leave it out.")
    ref = parse_ref(parse_query(request, VersionQuery).version)
    await monitoring.write(monitoring.scheduler.reset_alarm, name, ref)


@post(
    MODEL + "/erasures",
    status_code=200,
    contract=Contract("manage", {200: replies.Erasure}, body=Erasing, example={"ids": ["visit-1"]}),
)
async def erase(
    request: AnyRequest,
    settings: NamedDependency[Settings],
    limits: NamedDependency[Limits],
    monitoring: NamedDependency[Monitoring],
    name: FromPath[str],
) -> replies.Erasure:
    """Erase the records of ids or groups from every version."""
    parse_query(request, Query)
    body = await read_body(request.scope, request.receive, settings.max_body_bytes)

    def decode_and_erase() -> replies.Erasure:
        erasing = codecs.decode_json(body, Erasing)
        if (erasing.ids is None) == (erasing.groups is None):
            raise InvalidInput("Send exactly one of ids and groups.")
        key_type: KeyType = "groups" if erasing.ids is None else "ids"
        limits.check_shape(key_type, len(keys := getattr(erasing, key_type)), 1)
        return monitoring.eraser.erase(name, key_type, as_keys(key_type, keys))

    return await monitoring.read(decode_and_erase)


async def _optional_fields(request: AnyRequest) -> dict[str, Any]:
    """The fields of a body that may be left out."""
    body = await read_body(request.scope, request.receive, 2**20)
    fields = codecs.decode_json(body, dict[str, Any]) if body else {}
    if "version" in fields:
        raise InvalidInput("version belongs in the query string here, as ?version=REF.")
    return fields


def _with_version_headers(reply: Any) -> Response[Any]:
    return Response(reply, headers=version_headers(reply.model, reply.version))


ROUTES = [
    FastRoute(
        MODEL + "/outcomes",
        "add_outcomes",
        "Give recorded predictions their outcomes. `overwrite` needs the scope `manage`.",
        _OUTCOMES,
        add_outcomes,
    ),
    calibration,
    calibration_history,
    drift,
    comparison,
    list_predictions,
    recalibrate,
    get_monitoring,
    set_monitoring,
    reset_alarm,
    erase,
]
