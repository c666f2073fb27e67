"""What becomes of a `predict` request that has ids."""

from chartwise import Model
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded, PredictForm
from chartwise_service.metrics import Metrics
from chartwise_service.storage.records import Entry
from chartwise_service.usecases.monitoring.recorder import NotRecorded, Recorder
from chartwise_service.usecases.monitoring.shadow import Shadow


class Recording:
    def __init__(self, recorder: Recorder, shadow: Shadow, metrics: Metrics) -> None:
        self._recorder, self._shadow, self._metrics = recorder, shadow, metrics

    async def record(
        self, entry: Entry, model: Model, request: Decoded[PredictForm], outputs: Outputs
    ) -> bool:
        """Whether the request's rows are now durable."""
        ids, mode = request.ids, request.fields.record
        if ids is None or mode == "off":
            return False
        too_late: set[bytes] = set()
        try:
            await self._recorder.record(entry, outputs, ids, request.groups, too_late)
        except NotRecorded as error:
            self._metrics.unrecorded.labels(error.reason).inc(len(ids))
            if mode == "required":
                raise
            return False
        self._metrics.recorded.inc(len(ids))
        self._shadow.offer(entry, model, request, too_late)
        return True
