"""How long each model's records are waited for, looked at and kept."""

from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from chartwise_service.infrastructure.database.engine import upsert
from chartwise_service.infrastructure.database.tables import monitoring_settings

_DAY = 86_400.0
_CENTURY = 36_500 * _DAY


class MonitoringSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model's settings, in seconds. What a request leaves out stays as it is."""

    outcome_wait: Annotated[
        float, Meta(ge=0, le=_CENTURY, description="How long the alarm waits for an outcome.")
    ] = 14 * _DAY
    window: Annotated[
        float, Meta(gt=0, le=_CENTURY, description="How far back the gauges look.")
    ] = 30 * _DAY
    retention: Annotated[
        Annotated[float, Meta(gt=0, le=_CENTURY)] | None,
        Meta(description="The age at which records are deleted. With null, they are kept."),
    ] = None


def settings_of(connection: sa.Connection, model: str) -> MonitoringSettings:
    row = connection.execute(monitoring_settings.select().filter_by(model=model)).first()
    if row is None:
        return MonitoringSettings()
    return MonitoringSettings(row.outcome_wait, row.window, row.retention)


def store_settings(connection: sa.Connection, model: str, settings: MonitoringSettings) -> None:
    values = msgspec.structs.asdict(settings)
    statement = upsert(connection, monitoring_settings).values(model=model, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["model"], set_=values))
