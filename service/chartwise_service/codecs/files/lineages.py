"""Features that are lineages, such as k__Bacteria|p__Firmicutes, read at one rank."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from chartwise.data.column_checks import UNASSIGNED
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, message, quoted
from chartwise_service.codecs.files.dialects import (
    LINEAGE_START,
    RANK_PREFIXES,
    RANKS,
    UNCLASSIFIED,
)

_TAXON = re.compile(r"\s*((?:([a-z])__|D_(\d)__)?([^;|]*?))\s*(?:[;|]|$)")
_CONFIDENCE = re.compile(r"\(\d{1,3}(?:\.\d+)?\)(?=\s*(?:[;|]|$))")
"""mothur writes Firmicutes(98)."""
_SPECIES = RANKS.index("species")
_TOLERANCE = 0.01
"""Profilers round their percentages."""


class _Taxon(NamedTuple):
    rank: int
    key: str
    """The lineage as far as this taxon, whatever its separators, spaces and confidences."""
    name: str
    """The same, as the file spells it."""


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
    roots = {re.split("[;|]", name)[0].strip() for name in names if names_a_lineage(name)}
    spelled = {
        at: lineages.get(name, name)
        for at, name in enumerate(names)
        if at not in table.levels and (name in lineages or name in roots or names_a_lineage(name))
    }
    if not any(map(names_a_lineage, spelled.values())):
        if wanted or rank is None:
            return AtRank(table)
        raise InvalidInput(
            message(
                "`rank` needs features that are lineages, such as 'k__Bacteria;p__Firmicutes', "
                "or a column of their taxonomy, but the file has {}.",
                quoted(names, 4),
            ),
            "invalid_field",
        )
    paths = {at: _path(lineage) for at, lineage in spelled.items()}
    if not lineages and _is_stacked(table, paths):
        return _one_rank(table, paths, rank)
    return AtRank(table) if rank is None else _summed(table, paths, rank, wanted, missing_is_zero)


def names_a_lineage(name: str) -> bool:
    return bool(LINEAGE_START.match(name)) or ";" in name or "|" in name


def _has_ancestors(names: Sequence[str]) -> bool:
    """Whether some lineage goes on from another. Every stacked table shows that at once."""
    some = names[:: len(names) // 64 + 1]
    if ";" not in (text := "".join(some)) and "|" not in text:
        return False
    return not {name.rpartition(mark)[0] for name in some for mark in ";|"}.isdisjoint(names)


def _path(lineage: str) -> list[_Taxon]:
    """Each taxon that has a name, from the root down."""
    lineage, path, key = _CONFIDENCE.sub("", lineage), [], ""
    for depth, found in enumerate(_TAXON.finditer(lineage)):
        key += f";{found[1]}"
        if found[4].strip("_"):
            rank = RANK_PREFIXES.get(found[2], int(found[3] or depth))
            path.append(_Taxon(rank, key, lineage[: found.end(1)]))
    return path


def _is_stacked(table: Table, paths: dict[int, list[_Taxon]]) -> bool:
    """Whether a taxon's count includes those below it, and not just what went no further."""
    columns = {path[-1].key: at for at, path in paths.items() if path}
    children: dict[int, list[int]] = {}
    for at, path in paths.items():
        ancestors = (columns[taxon.key] for taxon in path[-2::-1] if taxon.key in columns)
        if (parent := next(ancestors, None)) is not None:
            children.setdefault(parent, []).append(at)
    rows = np.nan_to_num(table.values[:: len(table.values) // 200 + 1])
    n_equal, n_over, is_covered = 0, 0, bool(children)
    for parent, below in children.items():
        own, summed = rows[:, parent], rows[:, below].sum(axis=1)
        n_equal += abs(own.sum() - summed.sum()) < _TOLERANCE * own.sum()
        n_over += summed.sum() > (1 + _TOLERANCE) * own.sum()
        is_covered &= bool((summed <= (1 + _TOLERANCE) * own).all())
    if n_equal > 4 * n_over and 4 * n_equal > len(children):
        return True
    # Kraken's taxa also hold the reads that went no further, so they only bound their children.
    return is_covered and _is_whole_tree(table.columns or (), paths)


def _is_whole_tree(names: Sequence[str], paths: dict[int, list[_Taxon]]) -> bool:
    """Whether every ancestor is listed, and not padded with empty ranks, as QIIME's leaves are."""
    listed = {path[-1].key for at, path in paths.items() if path and path[-1].name == names[at]}
    return all(taxon.key in listed for path in paths.values() for taxon in path)


def _one_rank(table: Table, paths: dict[int, list[_Taxon]], rank: str | None) -> AtRank:
    names, ranks = table.columns or (), {at: path[-1].rank for at, path in paths.items() if path}
    # Kraken has kingdoms within domains, which share a rank here.
    keys = {(path[-1].rank, path[-1].key) for path in paths.values() if path}
    nested = {
        at for at, path in paths.items() if len(path) > 1 and (path[-1].rank, path[-2].key) in keys
    }
    present = sorted({each for each in ranks.values() if each < len(RANKS)})
    chosen = _SPECIES if _SPECIES in present else present[-1]
    if rank is not None and (chosen := RANKS.index(rank)) not in present:
        raise InvalidInput(
            message(
                "`rank` is {}, but the file stacks {}.",
                quoted([rank]),
                quoted(RANKS[each] for each in present),
            ),
            "invalid_field",
        )
    kept = [
        at
        for at, name in enumerate(names)
        if ranks.get(at, chosen) == chosen and at not in nested and name not in UNCLASSIFIED
    ]
    note = (
        f"The file stacks several ranks. It is read at the rank {RANKS[chosen]}, which leaves out "
        f"{len(names) - len(kept):,} of its {len(names):,} features. The option rank "
        "chooses another."
    )
    return AtRank(table.select(kept), RANKS[chosen], (note,))


@lru_cache(maxsize=8)
def _spellings(names: frozenset[str]) -> Mapping[str, str]:
    return {path[-1].key: name for name in sorted(names) if (path := _path(name))}


def _summed(
    table: Table,
    paths: dict[int, list[_Taxon]],
    rank: str,
    wanted: frozenset[str],
    missing_is_zero: bool,
) -> AtRank:
    """A lineage that stops short of the rank stays apart.

    Each sum is named as in `wanted`, or else as its first member spells it.
    """
    depth, members = RANKS.index(rank), dict[str, list[int]]()
    spellings = dict(_spellings(wanted))
    for at, name in enumerate(table.columns or ()):
        if at in paths:
            taxon = next((each for each in reversed(paths[at]) if each.rank <= depth), None)
            name = spellings.setdefault(taxon.key, taxon.name) if taxon else UNASSIGNED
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
