"""The alarm as release 0.1.0 stores it.

That release keeps running during an upgrade and after a rollback. It drops the fields that it does
not know, so a state without `alarm` was last written by it.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from chartwise.calibration import Alarm, StreamAlarm
from chartwise.calibration.alarm import Product
from chartwise_service.monitoring.alarm import AlarmState, Checkpoint, Verdict
from chartwise_service.monitoring.store.clock import NEVER


def has_written(text: str) -> bool:
    return "alarm" not in msgspec.json.decode(text, type=dict[str, msgspec.Raw])


def read_alarm(text: str) -> AlarmState:
    stored = msgspec.json.decode(text)
    origin, progress = _checkpoint(stored["origin"]), _checkpoint(stored["progress"])
    shown = _checkpoint(stored["before_replay"] or stored["progress"])
    status = shown.alarm.status()
    # A replay finds the dates of an alarm that has fired, and what holds back one that would.
    is_usable = progress.at > origin.at and not stored["progress"]["alarm"]["fired_at"]
    return AlarmState(
        checkpoints=[origin, progress] if is_usable else [origin],
        verdict=Verdict(
            status, shown.passed_over, is_latched=status.firing and not stored["before_replay"]
        ),
        passed_to=stored["passed_to"],
        paired_to=stored["seen_to"],
        is_folding=True,
    )


def alarm_fields(state: AlarmState) -> dict[str, Any]:
    """What that release needs to go on from the last checkpoint that awaits nothing."""
    settled = [each for each in state.checkpoints if each.awaited_from == NEVER]
    progress = [settled[0], *(each for each in settled if each.at < state.changed_from)][-1]
    fired_at = state.verdict.status.fired_at if state.verdict.is_latched else None
    return {
        "origin": _progress(settled[0], None),
        "progress": _progress(progress, fired_at),
        "before_replay": None,
        "passed_to": state.passed_to,
    }


def _checkpoint(progress: dict[str, Any]) -> Checkpoint:
    stored = progress["alarm"]
    # An open run or hour may yet explain its evidence away. Each has a state without that.
    wary = (stored.get("run") or {}).get("wary", stored)
    before = (stored.get("spell") or {}).get("before", stored)
    if wary["fired_at"] and not before["fired_at"]:
        wary = before
    alarm = msgspec.convert(wary | {"n": stored["n"]}, Alarm)
    # It does not say when its products started, so an onset before here is put here.
    leaders = tuple(Product(each, alarm.n, progress["at"] / 1e6) for each in alarm.log_wealth)
    in_order = replace(alarm, leaders=leaders)
    return Checkpoint(progress["at"], StreamAlarm(in_order), progress["passed_over"])


def _progress(point: Checkpoint, fired_at: int | None) -> dict[str, Any]:
    alarm = point.alarm.closed()
    fields = {"n": alarm.n, "fired_at": fired_at or alarm.fired_at, "log_wealth": alarm.log_wealth}
    return {"at": point.at, "alarm": fields, "passed_over": point.passed_over}
