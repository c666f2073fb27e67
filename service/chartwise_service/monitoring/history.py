"""A version's figures over time."""

import math
from collections.abc import Sequence

import numpy as np

from chartwise_service.infrastructure.database.bulk import Rows, take
from chartwise_service.monitoring.drift import status_shares
from chartwise_service.monitoring.replies import Period
from chartwise_service.monitoring.tally import Tally
from chartwise_service.registry.records import as_time

_HOUR, _DAY = 3600, 86_400
_ROUND_SECONDS = (1, 5, 15, 60, 300, 900, _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 2 * _DAY)
_WEEK = 7 * _DAY


def periods_of(rows: Rows, statuses: Sequence[str], most: int) -> list[Period]:
    """At most this many periods, of the shortest round length that allows it."""
    times = rows["made_at"]
    if not len(times):
        return []
    first, last = int(times[0]) // 10**6, int(times[-1]) // 10**6
    weeks = _WEEK * math.ceil((last - first + 1) / (most - 1) / _WEEK)
    length = next((s for s in _ROUND_SECONDS if last // s - first // s < most), weeks)
    edges = length * np.arange(first // length, last // length + 2)
    starts = np.searchsorted(times, edges * 10**6).tolist()
    periods = []
    for index, since in enumerate(edges[:-1].tolist()):
        within = take(rows, slice(*starts[index : index + 2]))
        periods.append(
            Period(
                since=as_time(since),
                until=as_time(since + length),
                status_shares=status_shares(within, statuses),
                **Tally.exact_figures(within)._asdict(),
            )
        )
    return periods
