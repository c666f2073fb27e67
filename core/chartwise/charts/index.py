"""Laying out prepared rows for the search. An index is derived at load, and never stored."""

from typing import NamedTuple

import numpy as np

from chartwise.charts.kernels.layout import BLOCK, Index
from chartwise.charts.kernels.search import LARGEST_SCREENED
from chartwise.charts.metric import Metric
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.numerics.simd import WIDTH
from chartwise.numerics.threads import one_blas_thread

MAX_TREE_COLUMNS = 12


class Span(NamedTuple):
    """Axes for the rows of a wide table, with a last coordinate for a query's distance from them.

    No distance or direction changes, but there are hardly more columns than rows.
    """

    axes: FloatArray
    rotation: Metric

    @classmethod
    def of(cls, prepared: FloatArray) -> tuple["Span", FloatArray]:
        """The span, and the rows' coordinates."""
        with one_blas_thread():
            axes, coordinates = np.linalg.qr(prepared.T)
        axes, n_columns = axes.T.copy(), len(axes)
        rotation = Metric("plain", np.arange(n_columns), None, np.ones((n_columns, 1)), axes)
        return cls(axes, rotation), np.pad(coordinates.T.copy(), ((0, 0), (0, 1)))

    def coordinates(self, queries: FloatArray) -> FloatArray:
        within = self.rotation.apply(queries)
        beyond = np.square(queries).sum(axis=1) - np.square(within).sum(axis=1)
        return np.column_stack([within, np.sqrt(np.maximum(beyond, 0))])


def build_index(prepared: FloatArray, on_surface: bool) -> Index:
    n_rows, n_columns = prepared.shape
    faces = prepared.argmax(axis=1) if on_surface else np.zeros(n_rows, np.int64)
    if n_columns <= MAX_TREE_COLUMNS:
        slots, children, boxes = _grow_tree(prepared, faces)
        # Padding is infinitely far from every query.
        cells = _in_blocks(np.where(slots[:, None] < 0, np.inf, prepared[slots]), np.float64)
        screen, norms = np.empty((0, n_columns, BLOCK), np.float32), np.empty(0)
        rows = slots
    else:
        rows = np.arange(n_rows)
        slots = np.pad(rows, (0, -n_rows % BLOCK))
        children, boxes = np.empty(0, np.int32), np.empty((0, 2, 0))
        cells = prepared.reshape(n_rows, n_columns, 1)
        screen = _in_blocks(prepared[slots].clip(-LARGEST_SCREENED, LARGEST_SCREENED), np.float32)
        norms = np.einsum("ij,ij->i", prepared, prepared)[slots]
    faces, gaps = (faces[slots], _gaps(prepared)[slots]) if on_surface else (faces[:0], np.empty(0))
    return Index(
        cells, rows.astype(np.int32), faces.astype(np.int32), gaps, children, boxes, screen, norms
    )


def _gaps(prepared: FloatArray) -> FloatArray:
    if prepared.shape[1] == 1:
        return np.ones(len(prepared))
    return 1 - np.partition(prepared, -2, axis=1)[:, -2]


def _in_blocks(rows: FloatArray, dtype: type[np.floating]) -> AnyArray:
    """Column-major blocks, placed so that no vector straddles two cache lines."""
    n_bytes = rows.size * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    blocks = memory[start : start + n_bytes].view(dtype).reshape(-1, rows.shape[1], BLOCK)
    blocks[:] = rows.reshape(-1, BLOCK, rows.shape[1]).transpose(0, 2, 1)
    return blocks


def _grow_tree(prepared: FloatArray, faces: IntArray) -> tuple[IntArray, AnyArray, FloatArray]:
    """Split by face, then near the middle of the widest column. Return slots, children, boxes."""
    n_rows, n_columns = prepared.shape
    order = np.argsort(faces, kind="stable")
    columns, faces = np.ascontiguousarray(prepared[order].T), faces[order]
    most_leaves = n_rows // BLOCK + n_columns
    slots = np.full((most_leaves, BLOCK), -1)
    children = np.empty(2 * most_leaves, np.int32)
    boxes = np.zeros((2 * most_leaves, 2, n_columns + -n_columns % WIDTH))
    waiting, n_nodes, n_leaves = [(0, 0, n_rows)], 1, 0
    while waiting:
        node, start, stop = waiting.pop()
        part = columns[:, start:stop]
        low, high = boxes[node, :, :n_columns] = part.min(axis=1), part.max(axis=1)
        if faces[start] != faces[stop - 1]:
            middle_face = (faces[start] + faces[stop - 1]) // 2
            n_left = int(np.searchsorted(faces[start:stop], middle_face, side="right"))
        elif stop - start > BLOCK:
            widest = (high - low).argmax()
            n_below = np.count_nonzero(part[widest] < (low[widest] + high[widest]) / 2)
            n_left = _whole_leaves(int(n_below), stop - start)
            arranged = part[widest].argpartition(n_left)
            part[:], order[start:stop] = part.take(arranged, axis=1), order[start:stop][arranged]
        else:
            slots[n_leaves, : stop - start] = order[start:stop]
            children[node] = ~n_leaves
            n_leaves += 1
            continue
        children[node] = n_nodes
        waiting += (n_nodes + 1, start + n_left, stop), (n_nodes, start, start + n_left)
        n_nodes += 2
    return slots[:n_leaves].ravel(), children[:n_nodes], boxes[:n_nodes]


def _whole_leaves(n_below: int, n_rows: int) -> int:
    """The nearest split that fills its leaves, and is even enough to bound the tree's depth."""
    n_leaves = -(-n_rows // BLOCK)
    fewest = max(1, n_leaves // 8)
    return BLOCK * min(max(round(n_below / BLOCK), fewest), n_leaves - fewest)
