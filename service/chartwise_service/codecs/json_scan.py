"""Where a long JSON object's arrays lie, and where they can be cut. Parsers do the validating."""

import re
from collections.abc import Iterator

import numpy as np

WINDOW_BYTES = 1 << 18
"""A long array is cut about this often."""

_QUOTE = ord('"')
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")] = 1
_DEPTH_STEP[list(b"]}")] = -1
# The outer object is at depth 1, so the entries of its members are at depth 2.
_ENTRIES = 2
_BEFORE_ROW = re.compile(rb", ?\[(?!\[)")


def find_arrays(body: bytes) -> Iterator[list[int]]:
    """For each member that is an array: the offsets of "[", of some commas in it, and of "]".

    >>> list(find_arrays(b'{"a": [[1], [2]], "b": "[3]", "c": {"d": [4]}}'))
    [[6, 15]]
    """
    start, depth, in_text, cuts = 0, 0, False, list[int]()
    while window := _window(body, start):
        codes = np.frombuffer(window, np.uint8)
        # Brackets and braces lie above "Z". Taking the small letters too is quicker than not to.
        if in_text or b'"' in window:
            marks = np.flatnonzero((codes > ord("Z")) | (codes == _QUOTE))
            quoted = np.logical_xor.accumulate(codes[marks] == _QUOTE) ^ in_text
        else:
            marks = np.flatnonzero(codes > ord("Z"))
            quoted = np.zeros(len(marks), np.bool_)
        steps = _DEPTH_STEP[codes[marks]] * ~quoted
        depths = depth + steps.cumsum()
        for at in marks[(steps != 0) & (depths == _ENTRIES - (steps < 0))].tolist():
            if window[at] == ord("["):
                cuts = [start + at]
            elif cuts:
                if window[at] == ord("]"):
                    yield [*cuts, start + at]
                cuts = []
        if cuts:
            # Stretch i runs from mark i − 1 to mark i.
            between = np.append(depth == _ENTRIES and not in_text, (depths == _ENTRIES) & ~quoted)
            edges = np.concatenate(([0], marks, [len(window)]))
            for stretch in np.flatnonzero(between)[::-1][:8]:
                comma = start + window.rfind(b",", edges[stretch], edges[stretch + 1])
                if comma >= start and comma > cuts[-1]:
                    cuts.append(comma)
                    break
        if len(marks):
            depth, in_text = int(depths[-1]), bool(quoted[-1])
        if len(cuts) > 1 and cuts[-1] >= start and (later := _leap(body, cuts[-1])):
            cuts += later
            start, depth, in_text = cuts[-1] + 1, _ENTRIES, False
        else:
            start += len(window) + window.endswith(b"\\")


def _leap(body: bytes, comma: int) -> list[int]:
    """Later cuts in a run of rows of numbers, found without looking at each bracket.

    They are wrong if rows have lists in them, but then the parts are not JSON, and are refused.
    """
    gap = _BEFORE_ROW.match(body, comma)
    if gap is None:
        return []
    end = body.find(b'"', comma)
    end = len(body) if end < 0 else end
    cuts = [comma]
    while (at := body.rfind(b"]" + gap[0], cuts[-1], min(cuts[-1] + WINDOW_BYTES, end))) >= 0:
        cuts.append(at + 1)
    return cuts[1:]


def _window(body: bytes, start: int) -> bytes:
    """A part of the body, with escaped quotes blanked out. The first is short, to leap soon."""
    window = body[start : start + (WINDOW_BYTES if start else min(WINDOW_BYTES, 4096))]
    return window.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in window else window
