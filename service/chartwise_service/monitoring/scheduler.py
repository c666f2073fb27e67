"""Keeping every stream's watch current, and publishing the watches as gauges. Every call blocks.

Any replica may do what is due. The lock lets one at a time, and the next finds it done.
"""

import time
from collections import defaultdict

import msgspec
import sqlalchemy as sa

from chartwise.errors import UnsupportedOperation
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.names import Ref, check_name
from chartwise_service.monitoring.metrics import MonitoringMetrics, Reading
from chartwise_service.monitoring.monitor import STEP_ROWS, State, Tally, Watch, is_classifier
from chartwise_service.monitoring.store import Ledger, clock, predictions, streams
from chartwise_service.monitoring.store.clock import NEVER
from chartwise_service.monitoring.store.streams import MonitoringSettings, Stream
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.catalog import Catalog

_ROUND_SECONDS = 4.0
_UNALIASED_SHOWN = 5
# Below this, a tally's pooling would show, and the rows themselves are quick to read.
_EXACT_ROWS = 10_000


class Watcher:
    def __init__(self, ledger: Ledger, catalog: Catalog, metrics: MonitoringMetrics) -> None:
        self._ledger, self._catalog, self._metrics = ledger, catalog, metrics
        self._readings: dict[int, tuple[str | None, dict[str, float | None] | None]] = {}

    def settings(self, name: str) -> MonitoringSettings:
        with self._ledger.read() as connection:
            registry_store.model_index(connection, check_name(name)).require_model()
            return streams.settings_of(connection, name)

    def configure(self, name: str, changes: dict[str, float | None]) -> MonitoringSettings:
        with self._ledger.locked(check_name(name)) as connection:
            registry_store.model_index(connection, name).require_model()
            settings = msgspec.structs.replace(streams.settings_of(connection, name), **changes)
            streams.store_settings(connection, name, settings)
            streams.make_due(connection, name, clock.now())
        log.info("monitoring configured", model=name, **msgspec.structs.asdict(settings))
        return settings

    def reset_alarm(self, name: str, ref: Ref) -> None:
        with self._ledger.locked(check_name(name)) as connection:
            entry = registry_store.model_index(connection, name).resolve(ref)
            if not is_classifier(connection, entry.id):
                raise UnsupportedOperation(
                    f"Version {entry.version} of '{name}' gives no probabilities, "
                    "so it has no alarm."
                )
            for stream in streams.list_streams(connection, version_id=entry.id):
                watch = Watch(connection, stream)
                watch.reset()
                watch.save()
        log.info("alarm reset", model=name, version=entry.version)

    def catch_up(self, version_id: int) -> State:
        """A stream's state, with all that was due at the call taken into account."""
        for stream in self._streams(version_id=version_id):
            while stream.due_at <= clock.now() and not self._step(stream):
                pass
        with self._ledger.read() as connection:
            return State.decode(streams.states(connection, [version_id]).get(version_id))

    def round(self) -> None:
        """Work on what is due, longest overdue first and for a limited time, and publish."""
        deadline, now = time.monotonic() + _ROUND_SECONDS, clock.now()
        due = [s for s in self._streams() if s.due_at <= now or s.version is None]
        due.sort(key=lambda stream: stream.due_at)
        try:
            # Each has one step in every round, however many there are.
            while (due := [stream for stream in due if not self._try_step(stream)]) and (
                time.monotonic() < deadline
            ):
                pass
        finally:
            self._publish()

    def _streams(self, **columns: object) -> list[Stream]:
        with self._ledger.read() as connection:
            return streams.list_streams(connection, **columns)

    def _try_step(self, stream: Stream) -> bool:
        """A fault in one stream must not stop the others. Its gauges show their age."""
        try:
            return self._step(stream)
        except Unavailable:
            raise
        except Exception:
            log.exception("background fault", duty="watch", model=stream.model)
            return True

    def _step(self, stream: Stream) -> bool:
        """Return whether nothing more is due."""
        with self._ledger.locked(stream.model, in_turns=True) as connection:
            for current in streams.list_streams(connection, version_id=stream.version_id):
                if current.version is not None:
                    return current.due_at > clock.now() or Watch(connection, current).step()
                rows = predictions.between(
                    connection, current.version_id, 0, NEVER, STEP_ROWS, ("made_at",)
                )
                if len(times := rows["made_at"]):
                    predictions.delete_up_to(connection, current.version_id, int(times[-1]))
                    return False
                streams.remove(connection, current.version_id)
        return True

    def _publish(self) -> None:
        now = clock.now()
        with self._ledger.read() as connection:
            shown = self._to_show(streams.list_streams(connection))
            states = streams.states(connection, [stream.version_id for stream in shown])
            readings = {}
            for key in (stream.version_id for stream in shown):
                state = states.get(key)
                if (known := self._readings.get(key)) is None or known[0] != state:
                    known = state, _gauges(connection, key, State.decode(state))
                readings[key] = known
        self._readings = readings
        self._metrics.calibration.publish(
            Reading(stream.model, stream.version or 0, min(now, stream.due_at) / 1e6, values)
            for stream in shown
            if (values := readings[stream.version_id][1]) is not None
        )

    def _to_show(self, every: list[Stream]) -> list[Stream]:
        """The aliased versions, and those others of each model that recorded last."""
        aliased = {entry.id for entry in self._catalog.aliased()}
        shown: list[Stream] = []
        others: dict[str, list[Stream]] = defaultdict(list)
        for stream in sorted(every, key=lambda stream: -stream.last_at):
            if stream.version is not None:
                (shown if stream.version_id in aliased else others[stream.model]).append(stream)
        return shown + [stream for rest in others.values() for stream in rest[:_UNALIASED_SHOWN]]


def _gauges(
    connection: sa.Connection, version_id: int, state: State
) -> dict[str, float | None] | None:
    if not is_classifier(connection, version_id):
        return None
    window = state.window.figures()
    if window.n + window.pending < _EXACT_ROWS:
        span = state.window_from, state.seen_to
        rows = predictions.between(connection, version_id, *span, _EXACT_ROWS)
        if len(rows["made_at"]) < _EXACT_ROWS:
            window = Tally.exact_figures(rows)
    figures, alarm = window._asdict(), state.alarm
    return figures | {
        "outcomes": figures.pop("n"),
        "alarm": alarm.firing,
        "alarm_e_value": alarm.e_value,
        "alarm_pairs": alarm.n,
        "alarm_waiting_pairs": state.waiting,
        "alarm_passed_over": state.shown.passed_over,
        "alarm_one_sided": state.shown.alarm.is_one_sided,
    }
