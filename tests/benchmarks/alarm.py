"""The alarm's false alarms and delays, and the report's growth with the number of pairs."""

import sys
import time

import numpy as np
from scipy.special import expit, logit

from chartwise.calibration import Alarm, StreamAlarm, compute_report, hashed_order, settled_count
from chartwise.data.labels import Classes
from chartwise.evaluation import ClassJudge, Judged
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
    by_class = np.argsort(y * random.choice([-1, 1]), kind="stable")
    order = random.permuted(by_class.reshape(-1, 50), axis=1).ravel()
    return StreamAlarm().update(p[order], y[order]), (p[order], y[order])


def one_class_reported(random):
    p, y = pairs(random, N)
    # From the start, or from some point on.
    reported = (y == random.integers(2)) | (np.arange(N) < random.choice([0, N // 2]))
    return StreamAlarm().update(p, np.where(reported, y, np.nan)), (p[reported], y[reported])


def early_positives(random):
    p, y = pairs(random, N)
    made = np.arange(N)
    arrives = made + 300 * (1 - y)
    alarm = Alarm()
    for now in range(250, N + 550, 250):
        rest = slice(alarm.n, min(now, N))
        end = alarm.n + settled_count(arrives[rest] <= now, now - made[rest], outcome_wait=1000)
        alarm = alarm.update(p[alarm.n : end], y[alarm.n : end])
    assert alarm.n == N
    return alarm, (p[arrives.argsort()], y[arrives.argsort()])


def case_control(random):
    y = random.permutation(N) % 2.0
    # Between unit normals 1.5 apart, these are the true log odds at a prevalence of 5%.
    p = expit(logit(0.05) + 1.5 * random.normal(1.5 * (y - 0.5)))
    return evaluated(p, y, shift_from=0.05), (p, y)


def false_alarms(work, situation):
    random = np.random.default_rng(list(work.encode()))
    fired, unruled = 0, []
    for _ in range(STREAMS):
        alarm, arrived = situation(random)
        fired += (alarm.status() if isinstance(alarm, Alarm) else alarm).firing
        if arrived and len(unruled) < 100:
            unruled.append(Alarm().update(*arrived).fired_at is not None)
    detail = f"{STREAMS:,} streams"
    if unruled:
        detail += f"; without the rule {np.mean(unruled):.0%}"
    return Figure(f"False alarms, {work}", fired / STREAMS, 0.05, at_most=True, detail=detail)


def delay(work, n_good, required, missing=0.0):
    random, delays = np.random.default_rng(n_good), []
    while len(delays) < 400:
        alarm = StreamAlarm().update(*pairs(random, n_good))
        if not alarm.status().firing:
            p, y = pairs(random, 3000, shift=0.5 * (-1) ** len(delays))
            alarm = alarm.update(p, np.where(random.random(len(y)) < missing, np.nan, y))
            delays.append((alarm.status().fired_at or np.inf) - n_good)
    return Figure(work, np.median(delays), required, at_most=True, detail="400 streams")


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
    yield false_alarms("repeated subjects", repeated_subjects)
    yield false_alarms("batches sorted by class", sorted_batches)
    yield false_alarms("sorted over many requests", sorted_requests)
    yield false_alarms("one class never reported", one_class_reported)
    yield false_alarms("positives reported sooner", early_positives)
    yield false_alarms("case-control sample", case_control)
    yield delay("Median outcomes to fire, log odds off by 0.5", 0, 300)
    yield delay("The same after 5,000 good outcomes", N, 600)
    yield delay("The same from the start, with half the outcomes lost", 0, 300, missing=0.5)
    yield growth()


if __name__ == "__main__":
    sys.exit(report(figures()))
