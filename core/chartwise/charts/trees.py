"""Sums of trees as plain arrays, which need no library to predict."""

import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from numba import types

from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, check_array
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import INDICES, MATRIX, OUT_MATRIX, VECTOR, kernel

_NEVER = sys.float_info.max


class Trees(msgspec.Struct, frozen=True, eq=False, tag="trees"):
    """All arrays but `roots` have an entry for each node."""

    width: Annotated[int, msgspec.Meta(ge=1)]
    depth: Annotated[int, msgspec.Meta(ge=0, le=64)]
    roots: IntArray
    columns: IntArray
    thresholds: FloatArray
    children: IntArray
    """The left child, which the right one follows. A leaf is its own, and nothing passes it."""
    values: FloatArray
    """A column for each score, or a single one if the trees take turns at the scores."""

    @classmethod
    def parse(cls, text: str, width: int, depth: int) -> "Trees":
        """From LightGBM's model text, for numeric splits without missing values."""

        def field(name: str, dtype: type) -> AnyArray:
            return np.array(" ".join(re.findall(f"^{name}=(.*)$", text, re.M)).split(), dtype)

        n_leaves = field("num_leaves", np.int64)
        first_leaf = n_leaves.cumsum() - n_leaves
        first_split = first_leaf - np.arange(len(n_leaves))
        roots, tree = first_leaf + first_split, np.repeat(np.arange(len(n_leaves)), n_leaves - 1)
        lefts = roots[tree] + 1 + 2 * (np.arange(len(tree)) - first_split[tree])
        # The first split, or else the only leaf, is the root. A child below 0 is the leaf ~child.
        of_split, of_leaf = roots[tree], np.repeat(roots, n_leaves)
        for side, name in enumerate(("left_child", "right_child")):
            is_leaf = (child := field(name, np.int64)) < 0
            of_leaf[(first_leaf[tree] + ~child)[is_leaf]] = lefts[is_leaf] + side
            of_split[(first_split[tree] + child)[~is_leaf]] = lefts[~is_leaf] + side
        count = len(of_split) + len(of_leaf)
        columns, children = np.zeros(count, np.int64), np.arange(count)
        thresholds, values = np.full(count, _NEVER), np.zeros(count)
        columns[of_split], children[of_split] = field("split_feature", np.int64), lefts
        thresholds[of_split] = field("threshold", np.float64)
        values[of_leaf] = field("leaf_value", np.float64)
        return cls(width, depth, roots, columns, thresholds, children, values[:, None])

    @classmethod
    def of_forest(cls, grown: Sequence[Any], values: Sequence[FloatArray]) -> "Trees":
        """The mean of scikit-learn's trees (each `tree_`), with these values at their nodes."""
        roots = np.cumsum([0, *(tree.node_count for tree in grown)])
        parts = []
        for root, tree, own in zip(roots, grown, values, strict=False):
            splits = np.flatnonzero(tree.children_left >= 0)
            # Siblings go side by side, in the order of their parents.
            order = np.r_[0, np.c_[tree.children_left, tree.children_right][splits].ravel()]
            children, is_split = order.argsort(), tree.children_left[order] >= 0
            children[splits] = 1 + 2 * np.arange(len(splits))
            thresholds = np.where(is_split, tree.threshold[order], _NEVER)
            parts.append(
                (tree.feature[order].clip(0), thresholds, root + children[order], own[order])
            )
        columns, thresholds, children, merged = map(np.concatenate, zip(*parts, strict=True))
        depth = max(tree.max_depth for tree in grown)
        nodes = columns, thresholds, children, merged / len(grown)
        return cls(merged.shape[1], depth, roots[:-1], *nodes)

    def weighted(self, by_round: FloatArray) -> "Trees":
        """The first rounds, each times its weight."""
        weights = np.repeat(by_round, self.width // self.values.shape[1])[: len(self.roots)]
        edges = np.r_[self.roots, len(self.values)][: len(weights) + 1]
        kept = slice(edges[-1])
        splits = self.columns[kept], self.thresholds[kept], self.children[kept]
        values = self.values[kept] * np.repeat(weights, np.diff(edges))[:, None]
        return Trees(self.width, self.depth, edges[:-1], *splits, values)

    def __call__(self, Z: FloatArray) -> FloatArray:
        scores = np.empty((len(Z), self.width))
        _sum_trees.run(Z, *self._arrays, scores)
        return scores

    def slopes(
        self, Z: FloatArray, pulls: FloatArray, low: FloatArray, high: FloatArray
    ) -> FloatArray:
        """Steps have no derivative, so this is the secant as each cell alone goes from low to high.

        It is that of the sum of the scores, each times its entry of `pulls`.
        """
        rises = np.zeros(Z.shape)
        _add_rises.run(Z, np.ascontiguousarray(pulls), low, high, *self._arrays, rises)
        return np.divide(rises, high - low, out=rises, where=high > low)

    def validate(self, n_features: int, n_classes: int) -> None:
        check_array("roots", self.roots, (None,))
        check_array("values", self.values, (None, None))
        for name in ("columns", "thresholds", "children"):
            check_array(name, getattr(self, name), self.values.shape[:1])
        count, is_split = len(self.values), self.thresholds < _NEVER
        for indices, end in (
            (self.roots, count),
            (self.columns, n_features),
            (self.children, count - is_split),
        ):
            if not len(indices) or indices.min() < 0 or (indices >= end).any():
                raise ValueError("a tree must refer to its own nodes, and to the model's columns")
        is_whole = self.values.shape[1] in (1, self.width)
        if self.width != (n_classes if n_classes > 2 else 1) or not is_whole:
            raise ValueError("trees must give each of the model's scores")

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return self.depth, self.roots, self.columns, self.thresholds, self.children, self.values


_TREES = types.int64, INDICES, INDICES, VECTOR, INDICES, MATRIX


@kernel(MATRIX, *_TREES, OUT_MATRIX)
def _sum_trees(
    Z: FloatArray,
    depth: int,
    roots: IntArray,
    columns: IntArray,
    thresholds: FloatArray,
    children: IntArray,
    values: FloatArray,
    scores: FloatArray,
) -> None:
    """All trees descend a level at a time, so that no step waits for another, or for a branch."""
    nodes, width = np.empty(len(roots), np.uint64), scores.shape[1]
    turns = width // values.shape[1]
    for row in range(len(Z)):
        cells = Z[row]
        for tree in range(len(roots)):
            nodes[tree] = roots[tree]
        for _ in range(depth):
            for tree in range(len(roots)):
                node = nodes[tree]
                nodes[tree] = children[node] + (cells[np.uint64(columns[node])] > thresholds[node])
        for score in range(width):
            total = 0.0
            for tree in range(score % turns, len(roots), turns):
                total += values[nodes[tree], score // turns]
            scores[row, score] = total


@kernel(MATRIX, MATRIX, MATRIX, MATRIX, *_TREES, OUT_MATRIX)
def _add_rises(
    Z: FloatArray,
    pulls: FloatArray,
    low: FloatArray,
    high: FloatArray,
    depth: int,
    roots: IntArray,
    columns: IntArray,
    thresholds: FloatArray,
    children: IntArray,
    values: FloatArray,
    rises: FloatArray,
) -> None:
    """Only a column that is tested on a row's own path can change its leaf."""
    nodes, turns = (columns, thresholds, children), pulls.shape[1] // values.shape[1]
    for row in range(len(Z)):
        cells, last_tree = Z[row], np.full(Z.shape[1], -1)
        for tree, node in enumerate(roots):
            for levels in range(depth, 0, -1):
                column = columns[node]
                if last_tree[column] != tree:
                    last_tree[column] = tree
                    above = _leaf(nodes, node, levels, cells, column, high[row, column])
                    below = _leaf(nodes, node, levels, cells, column, low[row, column])
                    for at in range(values.shape[1]):
                        rise = values[above, at] - values[below, at]
                        rises[row, column] += pulls[row, tree % turns + at] * rise
                node = children[node] + (cells[column] > thresholds[node])


@inlined
def _leaf(
    nodes: tuple[IntArray, FloatArray, IntArray],
    node: int,
    levels: int,
    cells: FloatArray,
    changed: int,
    value: float,
) -> int:
    columns, thresholds, children = nodes
    for _ in range(levels):
        cell = value if columns[node] == changed else cells[columns[node]]
        node = children[node] + (cell > thresholds[node])
    return node
