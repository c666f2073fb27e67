"""Exact nearest neighbours: a k-d tree for few columns, and a float32 screen for many.

Both searches pass over the slots whose entry in `groups` is `own_group`, if there are groups.
They leave at least the `support` nearest in the pool, and return its size and bound.
"""

from typing import NamedTuple

import numpy as np

from chartwise.charts.kernels.layout import BLOCK, TREE_DEPTH, Index
from chartwise.charts.kernels.selection import FAR, Pool, flag_block, keep_nearest, tighten
from chartwise.charts.kernels.surface import Origin, detour, straight_squared
from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray
from chartwise.numerics.compilation import allocator, entry_point, inlined, kernel
from chartwise.numerics.simd import (
    WIDTH,
    WIDTH_32,
    at_most,
    filled,
    if_less,
    load,
    lowest_bit,
    store,
    total,
)

BATCH = 16
"""Queries that read each tile of the screen while it is in the cache."""
MAX_SCREENED = 1e30
"""The squared length beyond which a product may overflow in float32."""
_EPSILON_32 = float(np.finfo(np.float32).eps)


class Scratch(NamedTuple):
    block: FloatArray
    """A squared distance for each row of one block."""
    nodes: IntArray
    reaches: FloatArray
    """The squared distance to the box of each waiting node."""
    n_used: IntArray
    used: AnyArray
    """The non-zero columns of each query of a batch."""
    entries: AnyArray
    products: AnyArray
    """The product of each query of a batch with each row."""
    floors: FloatArray
    """A lower bound on the squared distance to each row."""
    detours: FloatArray


@allocator
def new_scratch(index: Index, n_queries: int) -> Scratch:
    n_slots, n_columns = len(index.norms), index.cells.shape[1]
    batch = min(n_queries, BATCH) if n_slots else 0
    return Scratch(
        np.empty(BLOCK),
        np.empty(TREE_DEPTH, np.int64),
        np.empty(TREE_DEPTH),
        np.empty(batch, np.int64),
        np.empty((batch, n_columns), np.uint32),
        np.empty((batch, n_columns), np.float32),
        np.empty((batch, n_slots), np.float32),
        np.empty(n_slots),
        np.zeros(n_slots),
    )


@inlined
def search_tree(
    index: Index,
    query: FloatArray,
    origin: Origin,
    support: int,
    groups: IntArray,
    own_group: int,
    pool: Pool,
    scratch: Scratch,
) -> tuple[int, float]:
    nodes, reaches, block = scratch.nodes, scratch.reaches, scratch.block
    count, bound = 0, FAR
    nodes[0], reaches[0], waiting = 0, 0.0, 1
    while waiting:
        waiting -= 1
        if reaches[waiting] > bound:
            continue
        child = index.children[nodes[waiting]]
        if child >= 0:
            first, second = _reach(index.boxes, child, query), _reach(index.boxes, child + 1, query)
            nodes[waiting], reaches[waiting] = child + (first <= second), max(first, second)
            nodes[waiting + 1], reaches[waiting + 1] = child + (first > second), min(first, second)
            waiting += 2
            continue
        start = ~child * BLOCK
        near = _measure_leaf(index.cells, ~child, query, bound, block)
        # A leaf's rows all lie on one face.
        end_gap = 1 - query[index.faces[start]] if len(index.faces) else 0.0
        while near:
            lane = lowest_bit(near)
            near &= near - 1
            squared = block[lane]
            if end_gap > 0:
                squared += detour(origin, index.cells, start + lane, end_gap)
            count = _admit(pool, count, start + lane, squared, bound, groups, own_group)
        count, bound = tighten(pool, index.rows, count, support, bound)
    return count, bound


@entry_point
def find_leaves(
    children: AnyArray, boxes: FloatArray, queries: FloatArray, leaves: IntArray
) -> None:
    """Fill `leaves` with the leaf at which each query's search begins."""
    query = np.zeros(boxes.shape[2])
    for row in range(len(queries)):
        for column in range(queries.shape[1]):
            query[column] = queries[row, column]
        child = children[0]
        while child >= 0:
            child = children[
                child + (_reach(boxes, child, query) > _reach(boxes, child + 1, query))
            ]
        leaves[row] = ~child


@inlined
def _admit(
    pool: Pool,
    count: int,
    slot: int,
    squared: float,
    bound: float,
    groups: IntArray,
    own_group: int,
) -> int:
    """Add a slot to the pool if it qualifies, without a branch that would be hard to predict."""
    pool.squared[np.uint64(count)], pool.slots[np.uint64(count)] = squared, slot
    if len(groups) and groups[slot] == own_group:
        return count
    return count + (squared <= bound)


@inlined
def _reach(boxes: FloatArray, node: int, query: FloatArray) -> float:
    sums = filled(0.0)
    for at in range(0, boxes.shape[2], WIDTH):
        under = load(boxes, (node, 0, at)) - load(query, at)
        over = load(query, at) - load(boxes, (node, 1, at))
        outside = if_less(under, over, over, under)
        outside = if_less(outside, 0.0, 0.0, outside)
        sums += outside * outside
    squared: float = total(sums)
    return squared


@inlined
def _measure_leaf(
    cells: FloatArray, leaf: int, query: FloatArray, bound: float, block: FloatArray
) -> int:
    """Put a leaf's squared straight distances in `block`, and flag those within the bound."""
    near = 0
    for at in range(0, BLOCK, 4 * WIDTH):
        first = second = third = fourth = filled(0.0)
        for column in range(cells.shape[1]):
            value = query[column]
            a = load(cells, (leaf, column, at)) - value
            b = load(cells, (leaf, column, at + WIDTH)) - value
            c = load(cells, (leaf, column, at + 2 * WIDTH)) - value
            d = load(cells, (leaf, column, at + 3 * WIDTH)) - value
            first, second = first + a * a, second + b * b
            third, fourth = third + c * c, fourth + d * d
        for part, sums in enumerate((first, second, third, fourth)):
            store(block, at + part * WIDTH, sums)
            near |= at_most(sums, bound) << (at + part * WIDTH)
    return near


@kernel
def multiply_batch(screen: AnyArray, queries: FloatArray, scratch: Scratch) -> None:
    """Fill `scratch.products`, reading only the columns in which a query is not 0."""
    used, entries, products = scratch.used, scratch.entries, scratch.products
    for query in range(len(queries)):
        count = 0
        for column in range(queries.shape[1]):
            used[query, count], entries[query, count] = column, queries[query, column]
            count += queries[query, column] != 0
        scratch.n_used[query] = count
    for tile in range(len(screen)):
        for query in range(len(queries)):
            first = second = third = fourth = filled(np.float32(0))
            for at in range(scratch.n_used[query]):
                column, entry = used[query, at], entries[query, at]
                first += entry * load(screen, (tile, column, 0))
                second += entry * load(screen, (tile, column, WIDTH_32))
                third += entry * load(screen, (tile, column, 2 * WIDTH_32))
                fourth += entry * load(screen, (tile, column, 3 * WIDTH_32))
            for part, sums in enumerate((first, second, third, fourth)):
                store(products, (query, tile * BLOCK + part * WIDTH_32), sums)


@kernel
def search_screen(
    index: Index,
    query: FloatArray,
    origin: Origin,
    support: int,
    groups: IntArray,
    own_group: int,
    pool: Pool,
    scratch: Scratch,
    place_in_batch: int,
) -> tuple[int, float]:
    """Bound the radius by the rows' upper bounds, then measure the rows that may lie within it."""
    n_rows, norm = len(index.rows), 0.0
    for column in range(len(query)):
        norm += query[column] ** 2
    products = scratch.products[place_in_batch]
    rounding = (scratch.n_used[place_in_batch] + 4) * _EPSILON_32
    count, bound = 0, FAR
    for start in range(0, n_rows, BLOCK):
        _bracket_tile(index, query, norm, origin, start, products[start:], rounding, scratch)
        near = flag_block(scratch.block, 0, n_rows - start, bound)
        while near:
            lane = lowest_bit(near)
            near &= near - 1
            count = _admit(pool, count, start + lane, scratch.block[lane], bound, groups, own_group)
        count, bound = tighten(pool, index.rows, count, support, bound)

    # On the surface, a pass that adds the true detours leaves far fewer rows to measure.
    for measure in range(0 if len(index.faces) else 1, 2):
        if count > support:
            bound = keep_nearest(pool, index.rows, count, support, support // 32, bound)[1]
        count = 0
        for start in range(0, n_rows, BLOCK):
            near = flag_block(scratch.floors, start, n_rows - start, bound)
            while near:
                slot = start + lowest_bit(near)
                near &= near - 1
                if measure:
                    squared = straight_squared(query, index.cells, slot) + scratch.detours[slot]
                else:
                    extra = detour(origin, index.cells, slot, 1 - query[index.faces[slot]])
                    low, high = _bracket(norm + index.norms[slot], products[slot], rounding)
                    scratch.floors[slot], scratch.detours[slot] = low + extra, extra
                    squared = high + extra
                count = _admit(pool, count, slot, squared, bound, groups, own_group)
            count, bound = tighten(pool, index.rows, count, support, bound)
    return count, bound


@inlined
def _bracket(size: float, product: float, rounding: float) -> tuple[float, float]:
    """Bounds on a squared distance, from the two rows' product and their summed squared lengths."""
    estimate, margin = size - 2 * product, rounding * size + 1 / MAX_SCREENED
    safe = size < MAX_SCREENED
    return estimate - margin if safe else 0.0, estimate + margin if safe else 4 * size


@inlined
def _bracket_tile(
    index: Index,
    query: FloatArray,
    norm: float,
    origin: Origin,
    start: int,
    products: AnyArray,
    rounding: float,
    scratch: Scratch,
) -> None:
    """Bound the squared distances to a tile's rows: below in `floors`, and above in `block`."""
    norms, floors, ceilings = index.norms[start:], scratch.floors[start:], scratch.block
    for lane in range(BLOCK):
        floors[lane], ceilings[lane] = _bracket(norm + norms[lane], products[lane], rounding)
    if not len(index.faces):
        return
    faces, gaps = index.faces[start:], index.gaps[start:]
    on_home, own_gap = index.screen[start // BLOCK, origin.faces[0]], origin.gaps[1]
    # In a loop of their own, the scattered reads leave the next one free to be vectorised.
    on_face = scratch.detours[start:]
    for lane in range(BLOCK):
        on_face[lane] = query[np.uint32(faces[lane])]
    for lane in range(BLOCK):
        a, b = 1 - on_face[lane], 1 - np.float64(on_home[lane])
        by_a_third_face = own_gap * (b + gaps[lane]) + a * gaps[lane]
        floors[lane] += 2 * (min(a * b, by_a_third_face) - _EPSILON_32)
        ceilings[lane] += 2 * (a * b + _EPSILON_32)
