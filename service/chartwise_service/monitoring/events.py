"""What monitoring tells the webhook. Call each in the transaction that first stores the firing."""

from collections.abc import Sequence

import sqlalchemy as sa

from chartwise.calibration import AlarmStatus
from chartwise.errors import quoted
from chartwise_service.infrastructure.outbox import enqueue
from chartwise_service.monitoring.replies import FiringSegment
from chartwise_service.monitoring.store.streams import Stream
from chartwise_service.registry import store as registry_store

_MAX_LISTED_SEGMENTS = 20
_MAX_SEGMENTS_IN_TEXT = 3


def announce_firing(connection: sa.Connection, stream: Stream, status: AlarmStatus) -> None:
    rest = "has fired."
    if fault := _fault(status):
        rest += f" Its probabilities have been {fault}."
    _announce(connection, stream, "alarm_fired", rest, alarm=status)


def announce_segments_firing(
    connection: sa.Connection, stream: Stream, fired: Sequence[FiringSegment]
) -> None:
    """One message for them all, as a fault in all rows fires every value's alarm."""
    rest = f"has fired for {len(fired)} of its segments."
    for each in fired[:_MAX_SEGMENTS_IN_TEXT]:
        rest += (
            f" Where {quoted([each.segment])} is {quoted([each.value])}, its probabilities have "
            f"been {_fault(each.alarm) or 'wrong'}."
        )
    fields = {"n_segments": len(fired), "segments": fired[:_MAX_LISTED_SEGMENTS]}
    _announce(connection, stream, "segment_alarms_fired", rest, **fields)


def _fault(status: AlarmStatus) -> str | None:
    if not (status.direction and status.onset):
        return None
    return f"{status.direction.replace('_', ' ')} since about {status.onset:%Y-%m-%d %H:%M} UTC"


def _announce(
    connection: sa.Connection, stream: Stream, event: str, rest: str, **fields: object
) -> None:
    """`rest` is the text that follows the alarm's name."""
    if (version := stream.version) is None:
        return
    aliases = registry_store.model_index(connection, stream.model).aliases_of(version)
    known_as = f" ({', '.join(aliases)})" if aliases else ""
    text = f"The calibration alarm of {stream.model}, version {version}{known_as}, {rest}"
    enqueue(connection, event, stream.model, text, version=version, aliases=aliases, **fields)
