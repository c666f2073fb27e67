"""Joining a sheet of metadata to a file's samples."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chartwise.errors import (
    InvalidInput,
    column_ref,
    id_ref,
    message,
    quoted,
)
from chartwise_service.codecs.files.cells import are_missing, read_keys
from chartwise_service.codecs.files.dialects import MISSING_TERMS
from chartwise_service.codecs.files.raw_table import RawTable, tidied
from chartwise_service.codecs.forms import FileOptions

_MIN_MATCHES = 5
_MIN_SUBSET = 10
"""A sheet may choose a small share of the samples, if that is at least this many."""


def key_column(raw: RawTable, sheet: RawTable, id_column: int | None) -> int:
    """The file's column of sample ids."""
    labels = (raw.find(name) for name in (_first_name(sheet), *raw.index))
    for at in (id_column, *labels):
        if at is not None:
            return at
    if pa.types.is_string(raw.column(0).type):
        return 0
    raise InvalidInput(
        message("metadata is joined by sample id; name the file's column of ids in `id`."),
        "missing_column",
    )


def join(
    raw: RawTable, key: int, sheet: RawTable, options: FileOptions
) -> tuple[RawTable, RawTable]:
    """The file's samples and the sheet's rows for them, in the file's order.

    A sheet that supplies the target also chooses the samples: those that it labels.
    """
    samples = read_keys(raw, key, verbatim=True)
    sheet, at = _with_samples_in_rows(sheet, set(samples), (raw.names[key], options.id))
    sheet, ids = _as_directed(sheet), sheet.texts(at)
    rows, times = dict(zip(ids, range(len(ids)), strict=True)), Counter(ids)
    for sample in (sample for sample in samples if times[sample] > 1):
        raise InvalidInput(
            message(
                "metadata has two rows for the sample {}; keep one. If its column {} does not hold "
                "the sample ids, name the right one in `id`.",
                id_ref([sample]),
                column_ref([sheet.names[at]]),
            ),
            "repeated_sample",
        )
    target = None
    if options.target is not None and raw.find(options.target) is None:
        target = sheet.require("target", options.target, "the file lacks it, and metadata")
    own = set(samples)
    if lacking := [sample for sample in samples if sample not in rows]:
        spare = [each for each in rows if each not in own and each[:1] not in ("", "#")]
        n_matches = len(own & rows.keys())
        are_few = n_matches < max(_MIN_MATCHES, min(_MIN_SUBSET, len(lacking)))
        if target is None or are_few or n_matches <= min(len(lacking), len(spare)):
            raise InvalidInput(
                message(
                    "metadata lacks the samples {}, and matches {}. Its column {} has {}. "
                    "Spell the ids alike in both.",
                    id_ref(lacking, 3),
                    f"{n_matches:,} of the file's {len(own):,}",
                    column_ref([sheet.names[at]]),
                    quoted(spare or rows, 3),
                ),
                "missing_sample",
            )
    if target is not None:
        is_verbatim = any(sheet.find(name) == target for name in options.verbatim)
        for row in np.flatnonzero(are_missing(sheet, target, is_verbatim, options.na)).tolist():
            rows.pop(ids[row], None)
    kept = [row for row, sample in enumerate(samples) if sample in rows]
    if not kept:
        raise InvalidInput(
            f"metadata has no value of {quoted([options.target])} for any of the file's samples.",
            "missing_value",
        )
    if n_left := len(samples) - len(kept):
        raw = raw.rows(kept).noting(
            f"{n_left:,} of the file's {len(samples):,} samples are left out, as metadata gives "
            f"them no {quoted([options.target])}."
        )
        raw = raw if raw.is_transposed else _by_ids(raw, key)
    return raw, _by_ids(sheet.rows([rows[samples[row]] for row in kept]), at)


def _by_ids(raw: RawTable, key: int) -> RawTable:
    """For rows that have lost their numbers in the file, so that messages go by their ids."""
    return replace(raw, index=(raw.names[key],), is_transposed=True)


def _first_name(sheet: RawTable) -> str:
    return next((name for name in sheet.index if name in sheet.positions), sheet.names[0])


def _with_samples_in_rows(
    sheet: RawTable, samples: set[str], names: tuple[str | None, ...]
) -> tuple[RawTable, int]:
    """The sheet and its column of ids: whichever of the likely ones has most of the samples."""
    found = (sheet.find(name) for name in (*names, _first_name(sheet)) if name)
    matches = {at: len(samples.intersection(sheet.texts(at))) for at in found if at is not None}
    best = max(matches, key=matches.__getitem__)
    if len(samples.intersection(sheet.names[1:])) <= matches[best]:
        return sheet, best
    turned = sheet.select(range(1, len(sheet.names))).transposed(sheet.texts(0), sheet.names[0])
    turned = tidied(turned)
    return turned, len(turned.names) - 1


def _as_directed(sheet: RawTable) -> RawTable:
    """With the missing values and the categories that QIIME 2's directives declare."""
    cells = sheet.cells
    for at, name in enumerate(sheet.names[sheet.n_numbers :] if sheet.directives else ()):
        column = cells[at]
        if terms := MISSING_TERMS.get(sheet.directives.get("q2:missing", {}).get(name, "")):
            is_term = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(column)), pa.array(terms))
            column = pc.if_else(is_term, "", column)
        if sheet.directives.get("q2:types", {}).get(name, "").lower() == "categorical":
            column = column.dictionary_encode()
        cells = cells.set_column(at, "", column)
    return replace(sheet, cells=cells)
