"""What monitoring tells the webhook."""

import sqlalchemy as sa

from chartwise.calibration import AlarmStatus
from chartwise_service.infrastructure.outbox import enqueue
from chartwise_service.monitoring.store.streams import Stream
from chartwise_service.registry import store as registry_store


def announce_firing(connection: sa.Connection, stream: Stream, status: AlarmStatus) -> None:
    """Call it in the transaction that first stores the alarm as firing."""
    if (version := stream.version) is None:
        return
    aliases = registry_store.model_index(connection, stream.model).aliases_of(version)
    known_as = f" ({', '.join(aliases)})" if aliases else ""
    text = f"The calibration alarm of {stream.model}, version {version}{known_as}, has fired."
    if status.direction and status.onset:
        text += (
            f" Its probabilities have been {status.direction.replace('_', ' ')} since about "
            f"{status.onset:%Y-%m-%d %H:%M} UTC."
        )
    fields = {"version": version, "aliases": aliases, "alarm": status}
    enqueue(connection, "alarm_fired", stream.model, text, **fields)
