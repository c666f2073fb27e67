"""A table with a row per feature into one with a row per sample."""

import re
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from chartwise.data.column_checks import TOTAL, UNASSIGNED
from chartwise.data.columns import fold
from chartwise.data.hints import Hints
from chartwise.data.number_formats import MISSING, MISSING_NUMBER, TRUTHS, are_numbers, is_number
from chartwise.errors import InvalidInput, column_ref, message, quoted
from chartwise_service.codecs.files import dialects
from chartwise_service.codecs.files.cells import read_columns
from chartwise_service.codecs.files.dialects import QIIME, Dialect, dialect_of
from chartwise_service.codecs.files.raw_table import ROW_NAMES, RawTable, tidied
from chartwise_service.codecs.forms import FileOptions

# More than can be the rows of a target, ids and groups.
_TELLING_ROWS = 5
_PLAIN = Dialect("")


def has_row_per_feature(raw: RawTable, options: FileOptions, hints: Hints) -> bool:
    if options.transpose is not None:
        return options.transpose
    if (dialect := dialect_of(raw.names)) is QIIME:
        return True
    # A request that has a use for the first column takes the file as it stands.
    used = (
        options.id,
        options.group,
        options.target,
        *options.segment,
        *options.drop,
        *options.keep,
    )
    corner = raw.names[0]
    if corner in hints.features or fold(corner) in {*hints.text, *(fold(n) for n in used if n)}:
        return False
    if dialect is not None and dialect.stratum_mark and corner[:1] != "#":
        # Any table may start with a column called Pathway.
        return any(_strata_and_unmapped(raw.texts(0), dialect))
    if dialect is not None or raw.n_numbers or raw.index or raw.column(0).type != pa.string():
        return dialect is not None
    names = raw.rows(slice(_TELLING_ROWS)).texts(0)
    names = [name for name in names if name[:1] != "#" and name not in dialects.UNCLASSIFIED]
    return len(set(names)) == len(names) > 0 and all(map(dialects.LINEAGE_START.match, names))


def transposed(raw: RawTable, options: FileOptions, hints: Hints) -> tuple[RawTable, FileOptions]:
    """Turn a table whose first column names the features, and whose header names the samples.

    `drop` may name its columns as well as its rows. The options come back without the former.
    """
    dialect = dialect_of(raw.names) or _PLAIN
    named_by = raw.positions.get(raw.index[0], 0) if raw.index else 0
    has_names = raw.has_header or _are_names(raw, named_by)
    names = raw.texts(named_by) if has_names else None
    if names is not None:
        raw, names = _features(raw, names, dialect, {*hints.features, *options.keep})
    row_names = set(map(fold, names or ())) if options.drop and raw.has_header else set()
    dropped = {
        name: at
        for name in (options.drop if raw.has_header else ())
        if fold(name) not in row_names and (at := raw.find(name)) is not None
    }
    left_out = {*dropped.values(), named_by if has_names else None}
    described = {
        at: name
        for at, name in enumerate(raw.names)
        if at not in left_out
        and (dialects.ANNOTATIONS.fullmatch(name) or re.fullmatch(dialect.annotations, name))
    }
    samples = raw.select(
        [at for at in range(len(raw.names)) if at not in left_out and at not in described]
    )
    _check_samples(samples, options)
    ids = [name.removesuffix(dialect.suffix) for name in samples.names]
    if dialect.is_profile:
        ids = [next(iter(raw.directives.get("SampleID", {}).values()), ids[0])]
    corner = raw.names[named_by]
    id_name = corner if fold(options.id or "") == fold(corner) else ROW_NAMES
    turned = replace(samples, names=ids).transposed(names, id_name if raw.has_header else None)
    lineages = dict(zip(names or (), _lineages(raw, described), strict=False))
    # MetaPhlAn 2 heads a profile with nothing but the sample's name.
    is_profile = dialect.is_profile or (corner == "#SampleID" and len(ids) == 1)
    turned = replace(turned, lineages=lineages, omits_zeros=is_profile)
    turned = _with_one_unassigned(turned, options, hints)
    if described:
        turned = turned.noting(
            f"The columns {quoted(described.values())} describe features, and are not samples."
        )
    drop = tuple(name for name in options.drop if name not in dropped)
    return tidied(turned), msgspec.structs.replace(options, drop=drop)


def _features(
    raw: RawTable, names: list[str], dialect: Dialect, wanted: set[str]
) -> tuple[RawTable, list[str]]:
    """The rows that are features, and their names."""
    if "" in names:
        raw = raw.noting(f"A feature without a name is called {UNASSIGNED!r}.")
        names = [name or UNASSIGNED for name in names]
    # MetaPhlAn 2 has such a line below the header.
    others = {"#SampleID"}
    if dialect.stratum_mark:
        strata, unmapped = _strata_and_unmapped(names, dialect)
        if (strata or unmapped) and wanted.isdisjoint(strata):
            others |= strata | (unmapped - wanted)
            raw = raw.noting(
                f"{len(others) - 1:,} rows are left out, as they are strata of other rows, or "
                f"reads that belong to no feature: {quoted(n for n in names if n in others)}."
            )
    rows = [row for row, name in enumerate(names) if name not in others]
    if not rows:
        raise InvalidInput("The file has no features below its header.", "empty_table")
    return raw if len(rows) == len(names) else raw.rows(rows), [names[row] for row in rows]


def _strata_and_unmapped(names: list[str], dialect: Dialect) -> tuple[set[str], set[str]]:
    totals, heads = set(names), {name: name.split(dialect.stratum_mark)[0] for name in names}
    strata = {name for name, head in heads.items() if head != name and head in totals}
    return strata, {name for name, head in heads.items() if head in dialect.unmapped}


def _with_one_unassigned(raw: RawTable, options: FileOptions, hints: Hints) -> RawTable:
    """A turned table, whose features without a name are added up."""
    unnamed = [at for at, name in enumerate(raw.names) if name == UNASSIGNED]
    if len(unnamed) < 2:
        return raw
    table = read_columns(replace(raw.select(unnamed), has_header=False), options.na)
    if table.levels:
        return raw
    total = (np.nansum if hints.missing_is_zero else np.sum)(table.values, axis=1)
    first, *others = unnamed
    raw = raw.select(np.delete(np.arange(len(raw.names)), others).tolist())
    raw = replace(raw, lineages={k: v for k, v in raw.lineages.items() if k != UNASSIGNED})
    if raw.numbers is None:
        column = pa.array(total, from_pandas=True)
        return replace(raw, cells=raw.cells.set_column(first, "", column))
    raw.numbers[:, first] = total
    return raw


def _lineages(raw: RawTable, described: dict[int, str]) -> list[str]:
    """Each feature's, from one column that has them whole, or from a column for each rank."""
    whole = [at for at, name in described.items() if dialects.LINEAGE_COLUMN.fullmatch(name)]
    if whole:
        return raw.texts(whole[0])
    ranks = {
        name[0].lower(): raw.texts(at)
        for at, name in described.items()
        if dialects.RANK_COLUMN.fullmatch(name)
    }
    return [
        ";".join(
            taxon if "__" in taxon else f"{letter}__{taxon * (taxon not in MISSING)}"
            for letter, taxon in zip(ranks, taxa, strict=True)
        )
        for taxa in zip(*ranks.values(), strict=True)
    ]


def _are_names(raw: RawTable, at: int) -> bool:
    """Whether the first column of a file without a header names the features, or is a sample."""
    if not pa.types.is_string(raw.column(at).type):
        return False
    cells = raw.texts(at)
    if all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells):
        raise InvalidInput(
            f"The first column ({quoted(cells, 4)}) may name the features, or be a sample. Give "
            "the file both a header and a first column of names.",
            "ambiguous_header",
        )
    return not all(are_numbers(cells))


def _check_samples(samples: RawTable, options: FileOptions) -> None:
    """Once turned, a column that is no sample would spoil every feature, and not be named."""
    if not samples.names:
        raise InvalidInput("The file has no samples beside its first column.", "empty_table")
    if 2 * sum(map(bool, map(dialects.DNA.fullmatch, samples.names))) > len(samples.names):
        raise InvalidInput(
            message(
                "Transposed, the file would have DNA sequences as its samples, such as {}. "
                "DADA2 writes a row per sample, so leave `transpose` out.",
                quoted(samples.names[:1]),
            ),
            "ambiguous_header",
        )

    def is_text(column: Any) -> bool:
        cells = {(cell or "").strip() for cell in column[:_TELLING_ROWS].to_pylist()}
        cells -= {*MISSING, MISSING_NUMBER, *options.na}
        return bool(cells) and not any(is_number(cell) or cell in TRUTHS for cell in cells)

    kinds = [] if samples.cells is None else samples.cells.schema.types
    texts = [
        samples.names[at]
        for at, kind in enumerate(kinds, samples.n_numbers)
        if kind == pa.string() and is_text(samples.column(at))
    ]
    if 0 < len(texts) < len(samples.names):
        raise InvalidInput(
            message(
                "The file has a row per feature, so its columns are samples, but {} hold text. "
                "Name each in `drop`.",
                column_ref(texts),
            ),
            "invalid_column",
        )
    # The last column becomes the last row, where a total is looked for.
    for name in filter(TOTAL.fullmatch, samples.names[:-1] if options.totals is None else ()):
        raise InvalidInput(
            message(
                "The column {} would become a sample. Name it in `drop`, or say `totals=false` "
                "if it is one.",
                column_ref([name]),
            ),
            "ambiguous_totals",
        )
