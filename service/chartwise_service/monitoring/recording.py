"""What becomes of a `predict` request that has ids."""

from chartwise import Model
from chartwise.errors import quoted
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded, PredictForm
from chartwise_service.infrastructure.errors import Conflict
from chartwise_service.monitoring.metrics import MonitoringMetrics
from chartwise_service.monitoring.recorder import NotRecorded, Receipt, Recorder
from chartwise_service.monitoring.shadow import Shadow
from chartwise_service.registry.records import Entry


class Recording:
    def __init__(self, recorder: Recorder, shadow: Shadow, metrics: MonitoringMetrics) -> None:
        self._recorder, self._shadow, self._metrics = recorder, shadow, metrics

    async def record(
        self, entry: Entry, model: Model, request: Decoded[PredictForm], outputs: Outputs
    ) -> Outputs:
        """The reply's `recorded`, and its `conflicts` if there are any."""
        ids, mode = request.ids, request.fields.record
        if ids is None or mode == "off":
            return {"recorded": False}
        receipt, is_required = Receipt(), mode == "required"
        try:
            await self._recorder.record(
                entry, outputs, ids, request.groups, receipt, is_atomic=is_required
            )
        except NotRecorded as error:
            self._count(receipt, len(ids), error.reason)
            if is_required:
                raise
        else:
            self._count(receipt, len(ids), "conflict")
            if is_required and receipt.conflicts:
                raise _refusal(entry, _conflicting(ids, receipt))
            self._shadow.offer(entry, model, request, receipt)
        if receipt.conflicts:
            return {"recorded": False, "conflicts": _conflicting(ids, receipt)}
        return {"recorded": receipt.n_recorded == len(ids)}

    def _count(self, receipt: Receipt, n_rows: int, reason: str) -> None:
        self._metrics.recorded.inc(receipt.n_recorded)
        if n_rows > receipt.n_recorded:
            self._metrics.unrecorded.labels(reason).inc(n_rows - receipt.n_recorded)


def _conflicting(ids: list[str], receipt: Receipt) -> list[str]:
    return list(dict.fromkeys(ids[row] for row in sorted(receipt.conflicts)))


def _refusal(entry: Entry, ids: list[str]) -> Conflict:
    subject = f"The id {quoted(ids)} has" if len(ids) == 1 else f"The ids {quoted(ids)} have"
    return Conflict(
        f"{subject} a different answer on version {entry.version} already, from an earlier row "
        "or request. Give each event an id of its own, or say record=best_effort to keep the "
        "first answers and record the other rows.",
        "conflicting_prediction",
    )
