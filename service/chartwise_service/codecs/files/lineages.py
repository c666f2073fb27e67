"""Features that are lineages, such as k__Bacteria|p__Firmicutes, read at one rank."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from chartwise.data.column_checks import UNASSIGNED
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, quoted
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.files.dialects import (
    LINEAGE_START,
    RANK_PREFIXES,
    RANKS,
    UNCLASSIFIED,
)

_TAXON = re.compile(r"\s*((?:([a-z])__|D_(\d)__)?([^;|]*?))\s*(?:[;|]|$)")
_SPECIES = RANKS.index("species")
_TOLERANCE = 0.01
"""Profilers round their percentages."""


class AtRank(NamedTuple):
    table: Table
    rank: str | None = None
    notes: tuple[str, ...] = ()


def at_rank(
    table: Table,
    rank: str | None,
    lineages: Mapping[str, str],
    wanted: frozenset[str],
    missing_is_zero: bool,
) -> AtRank:
    """The table at `rank`. Without one, it changes only if it stacks several ranks.

    `lineages` has those that the names do not spell. A stacked table keeps all its ranks if they
    are among the `wanted` columns.
    """
    names = table.columns or ()
    if (wanted and wanted.issuperset(names)) or (rank is None and not _has_ancestors(names)):
        return AtRank(table)
    spelled = {
        at: lineages.get(name, name)
        for at, name in enumerate(names)
        if at not in table.levels and (name in lineages or names_a_lineage(name))
    }
    if not any(map(names_a_lineage, spelled.values())):
        if wanted or rank is None:
            return AtRank(table)
        raise InvalidInput(
            f"rank needs features that are lineages, such as 'k__Bacteria;p__Firmicutes', or a "
            f"column of their taxonomy, but the file has {quoted(names, 4)}.",
            "invalid_field",
        )
    paths = {at: _path(lineage) for at, lineage in spelled.items()}
    if not lineages and _is_stacked(table.values, paths):
        return _one_rank(table, paths, rank)
    return AtRank(table) if rank is None else _summed(table, paths, rank, missing_is_zero)


def names_a_lineage(name: str) -> bool:
    return bool(LINEAGE_START.match(name)) or ";" in name or "|" in name


def _has_ancestors(names: Sequence[str]) -> bool:
    """Whether some lineage goes on from another. Every stacked table shows that at once."""
    some = names[:: len(names) // 64 + 1]
    if ";" not in (text := "".join(some)) and "|" not in text:
        return False
    return not {name.rpartition(mark)[0] for name in some for mark in ";|"}.isdisjoint(names)


def _path(lineage: str) -> list[tuple[int, str]]:
    """The rank of each taxon that has a name, and the lineage as far as that taxon."""
    return [
        (RANK_PREFIXES.get(found[2], int(found[3] or depth)), lineage[: found.end(1)])
        for depth, found in enumerate(_TAXON.finditer(lineage))
        if found[4].strip("_")
    ]


def _is_stacked(values: FloatArray, paths: dict[int, list[tuple[int, str]]]) -> bool:
    """Whether a taxon's count includes those below it, and not just what went no further."""
    columns = {path[-1][1]: at for at, path in paths.items() if path}
    children: dict[int, list[int]] = {}
    for at, path in paths.items():
        ancestors = (columns[name] for _, name in path[-2::-1] if name in columns)
        if (parent := next(ancestors, None)) is not None:
            children.setdefault(parent, []).append(at)
    rows, n_equal, n_over = np.nan_to_num(values[:: len(values) // 200 + 1]), 0, 0
    for parent, below in children.items():
        own, summed = rows[:, parent].sum(), rows[:, below].sum()
        n_equal += abs(own - summed) < _TOLERANCE * own
        n_over += summed > (1 + _TOLERANCE) * own
    return n_equal > 4 * n_over and 4 * n_equal > len(children)


def _one_rank(table: Table, paths: dict[int, list[tuple[int, str]]], rank: str | None) -> AtRank:
    names, ranks = table.columns or (), {at: path[-1][0] for at, path in paths.items() if path}
    present = sorted({each for each in ranks.values() if each < len(RANKS)})
    chosen = _SPECIES if _SPECIES in present else present[-1]
    if rank is not None and (chosen := RANKS.index(rank)) not in present:
        raise InvalidInput(
            f"rank is {rank!r}, but the file stacks {quoted(RANKS[each] for each in present)}.",
            "invalid_field",
        )
    kept = [
        at
        for at, name in enumerate(names)
        if ranks.get(at, chosen) == chosen and name not in UNCLASSIFIED
    ]
    note = (
        f"The file stacks several ranks. It is read at the rank {RANKS[chosen]}, which leaves out "
        f"{len(names) - len(kept):,} of its {len(names):,} features. rank chooses another."
    )
    return AtRank(table.select(kept), RANKS[chosen], (note,))


def _summed(
    table: Table, paths: dict[int, list[tuple[int, str]]], rank: str, missing_is_zero: bool
) -> AtRank:
    """A lineage that stops short of the rank stays apart, under the name that it has."""
    depth, members = RANKS.index(rank), dict[str, list[int]]()
    for at, name in enumerate(table.columns or ()):
        if at in paths:
            name = next((name for r, name in reversed(paths[at]) if r <= depth), UNASSIGNED)
        members.setdefault(name, []).append(at)
    summed = table.select([columns[0] for columns in members.values()])
    add = np.nansum if missing_is_zero else np.sum
    for at, columns in enumerate(members.values()):
        if len(columns) > 1:
            summed.values[:, at] = add(table.values[:, columns], axis=1)
    note = (
        f"{table.values.shape[1]:,} features are summed into {len(members):,} at the rank {rank}."
    )
    return AtRank(msgspec.structs.replace(summed, columns=tuple(members)), rank, (note,))
