"""Timing and reporting that the benchmarks share."""

import time
from dataclasses import dataclass


def best_seconds(*calls, repeats=5, clock=time.perf_counter):
    """The least time of each call. They take turns, so that noise falls on all alike."""
    best = [float("inf")] * len(calls)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            start = clock()
            call()
            best[index] = min(best[index], clock() - start)
    return best


@dataclass
class Figure:
    """A measured ratio against its target. `at_most` says that smaller is better."""

    work: str
    measured: float
    required: float
    goal: float | None = None
    at_most: bool = False
    detail: str = ""

    @property
    def met(self):
        return self.measured <= self.required if self.at_most else self.measured >= self.required


def report(figures):
    """Print a Markdown table as the figures arrive, and return the exit status."""
    print("| Work | Measured | Required | Goal | Met | Detail |\n|---|---|---|---|---|---|")
    all_met = True
    for figure in figures:
        sign = "≤" if figure.at_most else "≥"
        goal = "" if figure.goal is None else f"{figure.goal:g}"
        print(
            f"| {figure.work} | {figure.measured:.3g} | {sign} {figure.required:g} | {goal} "
            f"| {'yes' if figure.met else 'NO'} | {figure.detail} |",
            flush=True,
        )
        all_met &= figure.met
    return 0 if all_met else 1
