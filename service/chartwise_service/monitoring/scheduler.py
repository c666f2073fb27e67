"""Running each version's monitor when it is due, and publishing the gauges. Every call blocks.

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
from chartwise_service.monitoring import legacy
from chartwise_service.monitoring.metrics import GaugeSnapshot, MonitoringMetrics, SegmentGauges
from chartwise_service.monitoring.monitor import (
    CHUNK_ROWS,
    Monitor,
    MonitorState,
    RunningSums,
    is_classifier,
)
from chartwise_service.monitoring.store import (
    MonitoringStore,
    clock,
    predictions,
    segments,
    streams,
)
from chartwise_service.monitoring.store.clock import NEVER
from chartwise_service.monitoring.store.streams import MonitoringSettings, Stream
from chartwise_service.registry import store as registry_store
from chartwise_service.registry.catalog import Catalog

_MAX_RUN_SECONDS = 4.0
_MAX_UNALIASED_VERSIONS = 5
# Below this, the binning of the running sums would show, and the rows themselves are quick to read.
_MAX_EXACT_ROWS = 10_000


class Scheduler:
    def __init__(
        self, store: MonitoringStore, catalog: Catalog, metrics: MonitoringMetrics
    ) -> None:
        self._store, self._catalog, self._metrics = store, catalog, metrics
        self._snapshots: dict[int, tuple[str | None, dict[str, float | None]]] = {}
        self._segment_gauges: dict[int, tuple[str | None, list[SegmentGauges]]] = {}
        self._has_run = False

    def settings(self, name: str) -> MonitoringSettings:
        with self._store.read() as connection:
            registry_store.model_index(connection, check_name(name)).require_model()
            return streams.load_settings(connection, name)

    def configure(self, name: str, changes: dict[str, float | bool | None]) -> MonitoringSettings:
        with self._store.locked(check_name(name)) as connection:
            registry_store.model_index(connection, name).require_model()
            settings = msgspec.structs.replace(streams.load_settings(connection, name), **changes)
            streams.save_settings(connection, name, settings)
            streams.mark_due(connection, name, clock.now())
        log.info("monitoring configured", model=name, **msgspec.structs.asdict(settings))
        return settings

    def reset_alarm(self, name: str, ref: Ref) -> None:
        with self._store.locked(check_name(name)) as connection:
            entry = registry_store.model_index(connection, name).resolve(ref)
            if not is_classifier(connection, entry.id):
                raise UnsupportedOperation(
                    f"Version {entry.version} of '{name}' gives no probabilities, "
                    "so it has no alarm."
                )
            for stream in streams.list_streams(connection, version_id=entry.id):
                monitor = Monitor(connection, stream)
                monitor.reset()
                monitor.save()
        log.info("alarm reset", model=name, version=entry.version)

    def catch_up(self, version_id: int) -> MonitorState:
        """A stream's state, with all that was due at the call taken into account."""
        state = self._state(version_id)
        # A fold that is under way may have passed rows that have since changed.
        for _ in range(2):
            for stream in self._streams(version_id=version_id):
                is_due = stream.due_at <= clock.now() or not state.alarm.is_current
                while is_due and not self._step(stream, is_urgent=True):
                    pass
            if (state := self._state(version_id)).alarm.is_current:
                break
        return state

    def run_due(self) -> None:
        """Work on what is due, longest overdue first and for a limited time, and publish."""
        if not self._has_run:
            self._wake_legacy_streams()
            self._has_run = True
        deadline, now = time.monotonic() + _MAX_RUN_SECONDS, clock.now()
        due = [s for s in self._streams() if s.due_at <= now or s.version is None]
        due.sort(key=lambda stream: stream.due_at)
        try:
            # Each has one step in every run, however many there are.
            while (due := [stream for stream in due if not self._try_step(stream)]) and (
                time.monotonic() < deadline
            ):
                pass
        finally:
            self._publish()

    def _wake_legacy_streams(self) -> None:
        """Release 0.1.0 lets an alarm sleep while it waits for an outcome."""
        for stream in self._streams():
            with self._store.read() as connection:
                texts = streams.states(connection, [stream.version_id]).values()
            if any(map(legacy.has_written, texts)):
                with self._store.locked(stream.model) as connection:
                    streams.mark_due(connection, stream.model, clock.now())

    def _state(self, version_id: int) -> MonitorState:
        with self._store.read() as connection:
            return MonitorState.decode(streams.states(connection, [version_id]).get(version_id))

    def _streams(self, **columns: object) -> list[Stream]:
        with self._store.read() as connection:
            return streams.list_streams(connection, **columns)

    def _try_step(self, stream: Stream) -> bool:
        """A fault in one stream must not stop the others. Its gauges show their age."""
        try:
            return self._step(stream)
        except Unavailable:
            raise
        except Exception:
            log.exception("background fault", task="monitor", model=stream.model)
            return True

    def _step(self, stream: Stream, *, is_urgent: bool = False) -> bool:
        """Return whether nothing more is due. An urgent step does not let the alarm rest."""
        with self._store.locked(stream.model, pause_after=True) as connection:
            for current in streams.list_streams(connection, version_id=stream.version_id):
                if current.version is not None:
                    is_idle = current.due_at > clock.now() and not is_urgent
                    return is_idle or Monitor(connection, current).step(may_rest=not is_urgent)
                rows = predictions.between(
                    connection, current.version_id, 0, NEVER, CHUNK_ROWS, ("made_at",)
                )
                if len(times := rows["made_at"]):
                    predictions.delete_up_to(connection, current.version_id, int(times[-1]))
                    return False
                segments.remove(connection, current.version_id)
                streams.remove(connection, current.version_id)
        return True

    def _publish(self) -> None:
        now = clock.now()
        with self._store.read() as connection:
            published = self._streams_to_publish(streams.list_streams(connection))
            states = streams.states(connection, [stream.version_id for stream in published])
            snapshots = {}
            for key in (stream.version_id for stream in published):
                state = states.get(key)
                if (known := self._snapshots.get(key)) is None or known[0] != state:
                    known = state, _gauges(connection, key, MonitorState.decode(state))
                snapshots[key] = known
            self._publish_segments(connection, published, states)
        self._snapshots = snapshots
        self._metrics.calibration.publish(
            GaugeSnapshot(stream.model, stream.version or 0, min(now, stream.due_at) / 1e6, values)
            for stream, (_, values) in zip(published, snapshots.values(), strict=True)
        )

    def _publish_segments(
        self, connection: sa.Connection, published: list[Stream], states: dict[int, str]
    ) -> None:
        gauges = {}
        for stream in published:
            state = states.get(key := stream.version_id)
            if (known := self._segment_gauges.get(key)) is None or known[0] != state:
                known = state, _segment_gauges(connection, stream, MonitorState.decode(state))
            gauges[key] = known
        self._segment_gauges = gauges
        self._metrics.segments.publish(each for _, own in gauges.values() for each in own)

    def _streams_to_publish(self, all_streams: list[Stream]) -> list[Stream]:
        """The aliased versions, and those others of each model that recorded last."""
        aliased = {entry.id for entry in self._catalog.aliased()}
        published: list[Stream] = []
        others: dict[str, list[Stream]] = defaultdict(list)
        for stream in sorted(all_streams, key=lambda stream: -stream.last_at):
            if stream.version is not None:
                (published if stream.version_id in aliased else others[stream.model]).append(stream)
        return published + [
            stream for rest in others.values() for stream in rest[:_MAX_UNALIASED_VERSIONS]
        ]


def _segment_gauges(
    connection: sa.Connection, stream: Stream, state: MonitorState
) -> list[SegmentGauges]:
    known = segments.of_version(connection, stream.version_id) if state.segments else {}
    return [
        SegmentGauges([stream.model, str(stream.version), *known[key][:2]], verdict.status)
        for key, verdict in state.segments.items()
        if key in known
    ]


def _gauges(
    connection: sa.Connection, version_id: int, state: MonitorState
) -> dict[str, float | None]:
    if not is_classifier(connection, version_id):
        return state.regression.gauges()
    window = state.window.metrics()
    if window.n + window.pending < _MAX_EXACT_ROWS:
        bounds = state.window_from, state.seen_to
        rows = predictions.between(connection, version_id, *bounds, _MAX_EXACT_ROWS)
        if len(rows["made_at"]) < _MAX_EXACT_ROWS:
            window = RunningSums.exact_metrics(rows)
    values, verdict = window._asdict(), state.alarm.verdict
    return values | {
        "outcomes": values.pop("n"),
        "alarm": verdict.status.firing,
        "alarm_e_value": verdict.status.e_value,
        "alarm_pairs": verdict.status.n,
        "alarm_passed_over": verdict.passed_over,
        "alarm_one_sided": verdict.is_one_sided,
    }
