"""Rules that give the alarm independent pairs, in an order that says nothing of their outcomes."""

import hashlib
from collections.abc import Container, Hashable, Iterable

import numpy as np

from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray


def hashed_order(ids: Iterable[str]) -> IntArray:
    """A shuffle of one request's rows that depends on their ids alone, so replays agree."""
    digests = b"".join(hashlib.blake2b(key.encode(), digest_size=8).digest() for key in ids)
    return np.argsort(np.frombuffer(digests, "<i8"), kind="stable")


def first_of_each_group(
    groups: Iterable[Hashable], seen: Container[Hashable] = frozenset()
) -> IntArray:
    """The positions that count: each group's first, unless already `seen`. None is no group.

    Shuffle before this, or a batch that is sorted by class puts one class first in each group.

    >>> first_of_each_group(["a", None, "a", "b", None, "c"], seen={"b"}).tolist()
    [0, 1, 4, 5]
    """
    met: set[Hashable] = set()
    positions = []
    for position, group in enumerate(groups):
        if group is None or not (group in met or group in seen):
            met.add(group)
            positions.append(position)
    return np.array(positions, dtype=np.int64)


def settled_count(has_outcome: BoolArray, ages: FloatArray, outcome_wait: float) -> int:
    """How many predictions, in the order they were made, the alarm can now move past for good.

    It waits at the first that has no outcome and is no older than `outcome_wait`.

    >>> settled_count(np.array([False, True, False, True]), np.array([9.0, 8, 3, 2]), 5)
    2
    """
    waiting = ~has_outcome & (ages <= outcome_wait)
    return int(waiting.argmax()) if waiting.any() else len(waiting)
