"""Boosted trees as plain arrays. LightGBM grows them, and is not needed to predict."""

import re
import sys
from typing import Annotated

import msgspec
import numpy as np

from chartwise.numerics.arrays import AnyArray, FloatArray, IntArray, check_array
from chartwise.numerics.compilation import inlined
from chartwise.numerics.kernels import INDICES, MATRIX, OUT_MATRIX, VECTOR, kernel

MAX_DEPTH = 6
_NEVER = sys.float_info.max


class Trees(msgspec.Struct, frozen=True, eq=False, tag="trees"):
    """Trees take turns to add to each score. All arrays but `roots` have an entry for each node."""

    width: Annotated[int, msgspec.Meta(ge=1)]
    roots: IntArray
    columns: IntArray
    thresholds: FloatArray
    children: IntArray
    """The left child, which the right one follows. A leaf is its own, and nothing passes it."""
    values: FloatArray

    @classmethod
    def parse(cls, text: str, width: int) -> "Trees":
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
        return cls(width, roots, columns, thresholds, children, values)

    def weighted(self, by_round: FloatArray) -> "Trees":
        """The first rounds, each times its weight."""
        weights = np.repeat(by_round, self.width)[: len(self.roots)]
        edges = np.r_[self.roots, len(self.values)][: len(weights) + 1]
        kept = slice(edges[-1])
        splits = self.columns[kept], self.thresholds[kept], self.children[kept]
        values = self.values[kept] * np.repeat(weights, np.diff(edges))
        return Trees(self.width, edges[:-1], *splits, values)

    def __call__(self, Z: FloatArray) -> FloatArray:
        scores = np.zeros((len(Z), self.width))
        _add_scores.run(Z, *self._arrays, scores)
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
        check_array("values", self.values, (None,))
        for name in ("columns", "thresholds", "children"):
            check_array(name, getattr(self, name), self.values.shape)
        count, is_split = len(self.values), self.thresholds < _NEVER
        for indices, end in (
            (self.roots, count),
            (self.columns, n_features),
            (self.children, count - is_split),
        ):
            if not len(indices) or indices.min() < 0 or (indices >= end).any():
                raise ValueError("a tree must refer to its own nodes, and to the model's columns")
        if self.width != (n_classes if n_classes > 2 else 1) or len(self.roots) % self.width:
            raise ValueError("each round needs a tree for each score")

    @property
    def _arrays(self) -> tuple[AnyArray, ...]:
        return self.roots, self.columns, self.thresholds, self.children, self.values


_TREES = INDICES, INDICES, VECTOR, INDICES, VECTOR


@kernel(MATRIX, *_TREES, OUT_MATRIX)
def _add_scores(
    Z: FloatArray,
    roots: IntArray,
    columns: IntArray,
    thresholds: FloatArray,
    children: IntArray,
    values: FloatArray,
    scores: FloatArray,
) -> None:
    """All trees descend a level at a time, so that no step waits for another, or for a branch."""
    nodes, width = np.empty(len(roots), np.uint64), scores.shape[1]
    for row in range(len(Z)):
        cells = Z[row]
        for tree in range(len(roots)):
            nodes[tree] = roots[tree]
        for _ in range(MAX_DEPTH):
            for tree in range(len(roots)):
                node = nodes[tree]
                nodes[tree] = children[node] + (cells[np.uint64(columns[node])] > thresholds[node])
        for score in range(width):
            for tree in range(score, len(roots), width):
                scores[row, score] += values[nodes[tree]]


@kernel(MATRIX, MATRIX, MATRIX, MATRIX, *_TREES, OUT_MATRIX)
def _add_rises(
    Z: FloatArray,
    pulls: FloatArray,
    low: FloatArray,
    high: FloatArray,
    roots: IntArray,
    columns: IntArray,
    thresholds: FloatArray,
    children: IntArray,
    values: FloatArray,
    rises: FloatArray,
) -> None:
    """Only a column that is tested on a row's own path can change its leaf."""
    nodes = columns, thresholds, children
    for row in range(len(Z)):
        cells, last_tree = Z[row], np.full(Z.shape[1], -1)
        for tree, node in enumerate(roots):
            for level in range(MAX_DEPTH):
                column = columns[node]
                if last_tree[column] != tree:
                    last_tree[column] = tree
                    rise = values[_leaf(nodes, node, level, cells, column, high[row, column])]
                    rise -= values[_leaf(nodes, node, level, cells, column, low[row, column])]
                    rises[row, column] += pulls[row, tree % pulls.shape[1]] * rise
                node = children[node] + (cells[column] > thresholds[node])


@inlined
def _leaf(
    nodes: tuple[IntArray, FloatArray, IntArray],
    node: int,
    level: int,
    cells: FloatArray,
    changed: int,
    value: float,
) -> int:
    columns, thresholds, children = nodes
    for _ in range(level, MAX_DEPTH):
        cell = value if columns[node] == changed else cells[columns[node]]
        node = children[node] + (cell > thresholds[node])
    return node
