"""An alarm for each of a version's segments.

They are folded along with the version's own alarm, over the same rows. They stop waiting for an
outcome when it does, and go back when it does.
Their checkpoints are stored apart, so that a commit of outcomes need not read them.
"""

from collections.abc import Mapping

import msgspec
import sqlalchemy as sa

from chartwise.calibration import Alarm, StreamAlarm
from chartwise.calibration.alarm import FIRES_AT
from chartwise.data.segments import MAX_VALUES
from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.monitoring.alarm import AlarmState, Checkpoint, Verdict
from chartwise_service.monitoring.replies import FiringSegment
from chartwise_service.monitoring.segments import Partition
from chartwise_service.monitoring.store import segments
from chartwise_service.monitoring.store.segments import Segment

SEGMENT_FIRES_AT = FIRES_AT * MAX_VALUES
"""More values may come at any time, so each has an equal share of 5% with all that there can be."""
_FRESH = Checkpoint(alarm=StreamAlarm(Alarm(fires_at=SEGMENT_FIRES_AT)))
_DECODER = msgspec.json.Decoder(dict[int, Checkpoint])


class SegmentAlarms:
    """Within one locked transaction."""

    def __init__(self, connection: sa.Connection, version_id: int) -> None:
        self._connection, self._id = connection, version_id
        self._segments = segments.of_version(connection, version_id)

    def keep(self, alarm: AlarmState) -> None:
        """Drop the checkpoints that the version's alarm has dropped."""
        segments.keep_checkpoints(
            self._connection, self._id, [each.at for each in alarm.checkpoints]
        )

    def advance(self, after: int, rows: Rows, passed_to: int) -> None:
        """Add a checkpoint, from the one at `after` and the rows that follow it."""
        if not self._segments or not any(rows["segments"]):
            return
        points, partition = self._at(after), Partition(self._segments)
        for key, own in partition.parts(partition.codes(rows["segments"])):
            if len(own):
                points[key] = points.get(key, _FRESH).advance(take(rows, own), passed_to)
        state = msgspec.json.encode(points).decode()
        segments.save_checkpoint(self._connection, self._id, int(rows["made_at"][-1]), state)

    def conclude(self, at: int, shown: dict[int, Verdict]) -> dict[int, Verdict]:
        """The verdicts at the end of a fold. One that has fired stays on, as the version's does."""
        points, verdicts = self._at(at) if self._segments else {}, {}
        for key in self._segments:
            alarm = AlarmState(
                checkpoints=[points.get(key, _FRESH)], verdict=shown.get(key, Verdict())
            )
            alarm.conclude(None)
            verdicts[key] = alarm.verdict
        return verdicts

    def newly_firing(
        self, before: dict[int, Verdict], after: dict[int, Verdict]
    ) -> tuple[FiringSegment, ...]:
        known = {key for key, verdict in before.items() if verdict.status.firing}
        return firing_segments(self._segments, {key: after[key] for key in after.keys() - known})

    def _at(self, at: int) -> dict[int, Checkpoint]:
        points = _DECODER.decode(segments.checkpoint(self._connection, self._id, at) or "{}")
        return {key: point for key, point in points.items() if key in self._segments}


def firing_segments(
    known: Mapping[int, Segment], verdicts: Mapping[int, Verdict]
) -> tuple[FiringSegment, ...]:
    """In order of name and value."""
    return tuple(
        FiringSegment(known[key].name, known[key].value, verdicts[key].status)
        for key in sorted(known.keys() & verdicts.keys(), key=known.__getitem__)
        if verdicts[key].status.firing
    )


def retracted(verdict: Verdict, at: int) -> Verdict:
    """A segment's verdict, once a pair of this time has been overwritten or erased."""
    alarm = AlarmState(verdict=verdict)
    alarm.retract(at)
    return alarm.verdict
