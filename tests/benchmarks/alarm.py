"""The alarm's false alarms and delays, and the report's growth with the number of pairs."""

import sys
import time
from functools import partial

import numpy as np
from scipy.special import expit, logit

from chartwise.calibration import Alarm, StreamAlarm, compute_report, hashed_order
from chartwise.data.labels import Classes
from chartwise.evaluation import ClassJudge, Judged
from chartwise_service.monitoring.segment_alarms import SEGMENT_FIRES_AT
from tests.benchmarks.timing import Figure, best_seconds, report

N = 5000
STREAMS = 1000
CLASSES = Classes((0, 1), 1)


def pairs(random, n, shift=0.0):
    z = random.normal(-0.5, 1.5, n)
    return expit(z), (random.random(n) < expit(z + shift)).astype(float)


def evaluated(p, y, groups=None, shift_from=None):
    rows, judge = Judged(CLASSES.outputs(np.c_[1 - p, p]), y, groups), ClassJudge(CLASSES)
    return (judge.for_case_control(rows, shift_from) if shift_from else judge).alarm(rows, p, y)


def watched(p, y, arrives, looks, pace=0.0):
    """The status at the first look that finds it firing, or at the last. Nothing is overdue."""
    seconds = 1 + pace * np.arange(len(p))
    for now in looks:
        awaited = arrives > now
        status = StreamAlarm().update(p, np.where(awaited, np.nan, y), seconds, awaited).status()
        if status.firing:
            break
    return status


def in_sorted_requests(random, y, size):
    by_class = np.argsort(y * random.choice([-1, 1]), kind="stable")
    return random.permuted(by_class.reshape(-1, size), axis=1).ravel()


# Each situation gives the alarm under its rule, and the pairs as they would arrive without it.
def calibrated(random):
    return StreamAlarm().update(*pairs(random, N)), None


def repeated_subjects(random):
    p, y = (np.repeat(values, 10) for values in pairs(random, N // 10))
    return evaluated(p, y, np.arange(N) // 10), (p, y)


def sorted_batches(random):
    p, y = pairs(random, N)
    by_class = np.lexsort((y, np.arange(N) // 1000))
    alarm, stream = Alarm(), random.integers(2**32)
    for batch in np.split(by_class, 5):
        rows = batch[hashed_order(f"{stream}-{row}" for row in np.arange(1000) + alarm.n)]
        alarm = alarm.update(p[rows], y[rows])
    return alarm, (p[by_class], y[by_class])


def sorted_requests(random):
    """Requests of 50 rows, one of which has both classes."""
    p, y = pairs(random, N)
    order = in_sorted_requests(random, y, 50)
    return StreamAlarm().update(p[order], y[order]), (p[order], y[order])


def piecemeal(random, size):
    """A sorted file in requests of this size, labelled in five parts, from either end."""
    p, y = pairs(random, N)
    order = in_sorted_requests(random, y, size)
    arrives = np.argsort(np.argsort(y * random.choice([-1, 1]), kind="stable"))
    looks = range(N // 5 - 1, N, N // 5)
    first = arrives.argsort()
    return watched(p[order], y[order], arrives[order], looks), (p[first], y[first])


def requests_in_any_order(random):
    """A sorted file in 2 to 6 requests of any sizes, labelled in turn. Models vary in skill."""
    p = expit(random.normal(-0.5, random.choice([0, 0.3, 1.5]), N))
    y, n_requests = (random.random(N) < p).astype(float), random.integers(2, 7)
    by_class = np.argsort(y * random.choice([-1, 1]), kind="stable")
    requests = np.split(by_class, np.sort(random.integers(1, N, n_requests - 1)))
    order = np.concatenate([random.permutation(rows) for rows in requests])
    arrives = np.repeat(random.permutation(n_requests), list(map(len, requests)))
    p, y, first = p[order], y[order], arrives.argsort(kind="stable")
    return watched(p, y, arrives, range(n_requests)), (p[first], y[first])


def mixed_request_first(random):
    """A sorted file in two requests, of which that with both classes is labelled first."""
    p, y = pairs(random, N)
    order = in_sorted_requests(random, y, N // 2)
    p, y = p[order], y[order]
    is_late = np.repeat(y.reshape(2, -1).std(axis=1) == 0, N // 2)
    return watched(p, y, is_late, (0, 1)), (p[~is_late], y[~is_late])


def negatives_awaited(random):
    """Half of them, and then none."""
    p, y = pairs(random, N)
    is_late = (y == 0) & (random.random(N) < 0.5)
    return watched(p, y, is_late, (0, 1), pace=10), (p[~is_late], y[~is_late])


def one_class_reported(random):
    p, y = pairs(random, N)
    # From the start, or from some point on.
    reported = (y == random.integers(2)) | (np.arange(N) < random.choice([0, N // 2]))
    return StreamAlarm().update(p, np.where(reported, y, np.nan)), (p[reported], y[reported])


def early_positives(random):
    p, y = pairs(random, N)
    arrives = np.arange(N) + 300 * (1 - y)
    status = watched(p, y, arrives, range(1000, N + 1001, 1000), pace=10)
    return status, (p[arrives.argsort()], y[arrives.argsort()])


def case_control(random):
    y = random.permutation(N) % 2.0
    # Between unit normals 1.5 apart, these are the true log odds at a prevalence of 5%.
    p = expit(logit(0.05) + 1.5 * random.normal(1.5 * (y - 0.5)))
    return evaluated(p, y, shift_from=0.05), (p, y)


def in_segments(random):
    """Of 20 segments' alarms, one that fires if any does."""
    fresh = StreamAlarm(Alarm(fires_at=SEGMENT_FIRES_AT))
    statuses = [fresh.update(*pairs(random, N // 20)).status() for _ in range(20)]
    return max(statuses, key=lambda status: status.firing), None


def false_alarms(work, situation):
    random = np.random.default_rng(list(work.encode()))
    fired, unruled = 0, []
    for _ in range(STREAMS):
        alarm, arrived = situation(random)
        fired += (alarm.status() if isinstance(alarm, Alarm | StreamAlarm) else alarm).firing
        if arrived and len(unruled) < 100:
            unruled.append(Alarm().update(*arrived).fired_at is not None)
    detail = f"{STREAMS:,} streams"
    if unruled:
        detail += f"; without the rule {np.mean(unruled):.0%}"
    return Figure(f"False alarms, {work}", fired / STREAMS, 0.05, at_most=True, detail=detail)


def changes(n_good, shift, missing=0.0, is_awaited=False):
    """The status of 400 streams that are calibrated at first, and their pairs until then."""
    random, found = np.random.default_rng(n_good), []
    while len(found) < 400:
        alarm = StreamAlarm()
        for n, change in ((n_good, 0), (3000, shift * (-1) ** len(found))):
            before, (p, y) = alarm.status(), pairs(random, n, change)
            y[random.random(n) < missing] = np.nan
            alarm = alarm.update(p, y, awaited=np.full(n, is_awaited))
        if not before.firing:
            found.append((alarm.status(), before.n))
    return found


def delay(work, required, *stream, **options):
    delays = [(status.fired_at or np.inf) - n for status, n in changes(*stream, **options)]
    return Figure(work, np.median(delays), required, at_most=True, detail="400 streams")


def onset_error():
    # Halfway between two starts, which is the worst place.
    found = changes(N + 50, 1.0)
    errors = [abs(status.onset_at - n) if status.firing else np.inf for status, n in found]
    directions = [("too_low", "too_high")[index % 2] for index in range(len(found))]
    right = np.mean([s.direction == each for (s, _), each in zip(found, directions, strict=True)])
    work = "Median error of the onset, log odds off by 1 after 5,050 good outcomes"
    detail = f"400 streams; direction right in {right:.0%}"
    return Figure(work, np.median(errors), 150, at_most=True, detail=detail)


def growth():
    large = pairs(np.random.default_rng(0), 1_000_000)
    small = [values[:100_000] for values in large]
    assert abs(compute_report(*large).slope - 1) < 0.01
    calls = [lambda: compute_report(*small), lambda: compute_report(*large)]
    calls.append(lambda: Alarm().update(*large))
    short, long, alarm = best_seconds(*calls, repeats=3, clock=time.process_time)
    detail = f"a million pairs: report {long:.2f} s, alarm {alarm:.2f} s"
    return Figure("Report time, ten times the pairs", long / short, 12, at_most=True, detail=detail)


def figures():
    yield false_alarms("calibrated", calibrated)
    yield false_alarms("any of 20 segments", in_segments)
    yield false_alarms("repeated subjects", repeated_subjects)
    yield false_alarms("batches sorted by class", sorted_batches)
    yield false_alarms("sorted over many requests", sorted_requests)
    yield false_alarms("sorted file labelled piecemeal", partial(piecemeal, size=N))
    yield false_alarms("the same over many requests", partial(piecemeal, size=50))
    yield false_alarms("two sorted requests, the mixed one labelled first", mixed_request_first)
    yield false_alarms("sorted requests labelled in any order", requests_in_any_order)
    yield false_alarms("half the negatives awaited", negatives_awaited)
    yield false_alarms("one class never reported", one_class_reported)
    yield false_alarms("positives reported sooner", early_positives)
    yield false_alarms("case-control sample", case_control)
    yield delay("Median outcomes to fire, log odds off by 0.5", 300, 0, 0.5)
    yield delay("The same after 5,000 good outcomes", 600, N, 0.5)
    yield delay("The same from the start, with half the outcomes lost", 300, 0, 0.5, 0.5)
    yield delay("The same with 5% awaited", 450, 0, 0.5, 0.05, is_awaited=True)
    yield delay("Log odds off by 2.5, with 5% awaited", 50, 0, 2.5, 0.05, is_awaited=True)
    yield onset_error()
    yield growth()


if __name__ == "__main__":
    sys.exit(report(figures()))
