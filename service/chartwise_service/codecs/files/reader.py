"""A file into a typed table and the columns that go with it.

The reader finds the cells, turns the table if it has a row per feature, and takes out the columns
that the request gives a role. What the others mean is for the schema to decide.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from chartwise.data.column_checks import is_key
from chartwise.data.columns import fold
from chartwise.data.hints import Hints
from chartwise.data.segments import check_segment_count
from chartwise.data.table import FileInfo, Table
from chartwise.errors import InvalidInput, column_ref, message, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.fields import ROLES
from chartwise_service.codecs.files import cells, feature_tables, metadata, totals
from chartwise_service.codecs.files.arrow import read_arrow
from chartwise_service.codecs.files.containers import container_format
from chartwise_service.codecs.files.delimited import Blanks, read_delimited
from chartwise_service.codecs.files.lineages import at_rank
from chartwise_service.codecs.files.parquet import read_parquet
from chartwise_service.codecs.files.raw_table import ROW_NAMES, RawTable, numbered, tidied
from chartwise_service.codecs.forms import FileOptions, Form, RowsForm, TableForm, TrainingForm
from chartwise_service.codecs.media import ARROW_MAGICS, NPY_MAGIC, is_parquet
from chartwise_service.codecs.npy import is_single_precision, read_npy


def read_file(
    file: bytes, sheet: bytes | None, form: Form, options: FileOptions, limits: Limits, hints: Hints
) -> dict[str, Any]:
    """What the file and its sheet of metadata supply, under the names that `Decoded` gives it."""
    stored = hints.options
    na, verbatim = (*map(str.strip, options.na), *stored.na), options.verbatim + stored.verbatim
    options = msgspec.structs.replace(
        options, na=na, rank=options.rank or stored.rank, verbatim=verbatim
    )
    try:
        if not isinstance(form, TableForm):
            return _read_outcomes(file, sheet, options, limits, hints)
        raw, options = _open_samples(file, form, options, limits, hints, sheet is not None)
        about = None
        if sheet is not None:
            plain = FileOptions(decimal=options.decimal, header=True)
            about = open_file(sheet, plain, limits, lambda _: True, is_ragged=True)
        return _assign(raw, about, form, options, limits, hints)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError) as error:
        # Such as a column of lists that is named as the target.
        raise InvalidInput(f"A column cannot be used: {error!s:.200}.", "invalid_column") from None


def open_file(
    data: bytes,
    options: FileOptions,
    limits: Limits,
    is_text: Callable[[str], bool] | None = None,
    blanks: Blanks = "spacers",
    *,
    is_ragged: bool = False,
    finds_codes: bool = False,
) -> RawTable:
    """The cells of a file in any format. Add a new format here."""
    container = None
    if is_parquet(data):
        raw = read_parquet(data, limits)
    elif data.startswith(ARROW_MAGICS):
        raw = read_arrow(data, limits)
    elif data.startswith(NPY_MAGIC):
        values = read_npy(data, limits)
        raw = RawTable(numbered(values.shape[1]), values, has_header=False)
        raw = replace(raw, is_single_precision=is_single_precision(data))
    elif (container := container_format(data)) in ("biom", "qza"):
        raw = _open_biom(data, container, limits)
    elif container == "excel":
        from chartwise_service.codecs.files.excel import read_workbook

        text, notes = read_workbook(data, options.sheet, limits)
        raw = read_delimited(text, options, limits, is_text, blanks, is_ragged, ",", finds_codes)
        raw = raw.noting(*notes)
    else:
        raw = read_delimited(data, options, limits, is_text, blanks, is_ragged, None, finds_codes)
    if options.sheet is not None and container != "excel":
        raise InvalidInput(
            message("`sheet` names a sheet of a workbook, but the file is none; leave it out.")
        )
    raw = tidied(raw)
    if not raw.n_rows or not raw.names:
        raise InvalidInput("The file has no rows; send at least one.", "empty_table")
    return raw


def _open_biom(data: bytes, container: str, limits: Limits) -> RawTable:
    from chartwise_service.codecs.files.biom import read_biom, read_qza

    table = (read_qza if container == "qza" else read_biom)(data, limits)
    return RawTable(
        [*table.feature_ids, ROW_NAMES],
        table.values,
        pa.table([pa.array(table.sample_ids, pa.string())], [""]),
        index=(ROW_NAMES,),
        is_transposed=True,
        lineages=dict(zip(table.feature_ids, table.lineages or (), strict=False)),
    )


def _open_samples(
    file: bytes, form: TableForm, options: FileOptions, limits: Limits, hints: Hints, joins: bool
) -> tuple[RawTable, FileOptions]:
    """The table with a row for each sample, and the options that remain to be applied to it."""
    features = form.features
    roles = {fold(name) for name in (options.target, options.id, options.group) if name}
    # A segment keeps its spelling, unless the model reads it as a number.
    texts = {*roles, *hints.text, *map(fold, (*options.verbatim, *_only_segments(options, hints)))}

    def is_text(name: str) -> bool:
        # Which column joins the metadata, or which rows have roles, is not known yet.
        if options.transpose or (features and texts):
            return bool(texts)
        if name in hints.set_aside or name in options.drop:
            return True
        return (bool(texts) and fold(name) in texts) or (joins and is_key(name))

    if features is not None and options.header is None:
        options = msgspec.structs.replace(options, header=False)
    # A row of data would have something in the column of a role.
    blanks: Blanks = "spacers"
    if not (roles or joins or options.transpose):
        blanks = "missing_if_others" if isinstance(form, TrainingForm) else "missing"
    has_text = texts or joins or hints.set_aside or options.drop
    # A model knows which of its columns are codes.
    is_training = isinstance(form, TrainingForm)
    raw = open_file(
        file, options, limits, is_text if has_text else None, blanks, finds_codes=is_training
    )
    # A BIOM table says itself which way it lies.
    if not raw.is_transposed and feature_tables.has_row_per_feature(raw, options, hints):
        limits.check_shape("The transposed file", len(raw.names) - 2, raw.n_rows - 4)
        raw, options = feature_tables.transposed(raw, options, hints)
    if features is None:
        return raw, options
    if raw.has_header or len(features) != len(raw.names):
        has = "names its own" if raw.has_header else f"has {len(raw.names)}"
        raise InvalidInput(f"features names {len(features)} columns, but the file {has}.")
    return tidied(replace(raw, names=features, has_header=True)), options


def _assign(
    raw: RawTable,
    sheet: RawTable | None,
    form: TableForm,
    options: FileOptions,
    limits: Limits,
    hints: Hints,
) -> dict[str, Any]:
    """Give each column its role."""
    roles = {role: name for role in ROLES if isinstance(name := getattr(options, role), str)}
    own = {
        role: raw.require(role, name)
        for role, name in roles.items()
        if sheet is None or raw.find(name) is not None
    }
    key = None if sheet is None else metadata.key_column(raw, sheet, own.get("id"))
    borrowed = [name for name in hints.covariates if sheet and raw.find(name) is None]
    kept = {raw.require("keep", name) for name in options.keep if name not in borrowed}
    aside = {*own.values(), *(raw.require("drop", name) for name in options.drop)}
    if both := kept & aside:
        raise InvalidInput(
            message(
                "The columns {} are named both in `keep` and in another option; a column is a "
                "feature or it is not.",
                column_ref(raw.names[at] for at in sorted(both)),
            )
        )
    index = {raw.positions[name] for name in raw.index if name in raw.positions} - kept
    if (unused := index - aside - {key}) and not raw.is_transposed:
        labels = quoted(raw.names[at] for at in sorted(unused))
        raw = raw.noting(f"The file labels its rows by {labels}, which is not a feature.")
    unspoken = (
        *map(raw.positions.get, hints.set_aside),
        *map(raw.find, _only_segments(options, hints)),
    )
    aside |= {at for at in (key, *index, *unspoken) if at is not None} - kept
    features = list(filterfalse(aside.__contains__, range(len(raw.names))))

    raw = totals.without_totals_row(raw, features, options.totals, hints)
    limits.check_shape("The file", raw.n_rows, len(features) + len(borrowed))
    if sheet is not None and key is not None:
        raw, sheet = metadata.join(raw, key, sheet, options)
    table = _typed(raw.select(features), options, hints)
    if options.totals is None and ("target" in roles or not isinstance(form, RowsForm)):
        totals.refuse_bare_totals_row(table)
    keep = [raw.names[at] for at in kept]
    table, rank, notes = at_rank(
        table, options.rank, raw.lineages, hints.features, hints.missing_is_zero
    )

    content: dict[str, Any] = {}

    def take(source: RawTable, role: str, at: int) -> None:
        content[ROLES[role]] = _read_role(source, role, at, options, hints)
        if role == "target":
            is_declared = pa.types.is_dictionary(source.column(at).type)
            content["is_y_categorical"] = is_declared or _is_verbatim(source, at, options)

    for role, at in own.items():
        take(raw, role, at)
    if options.segment:
        content["segments"] = _read_segments(raw, sheet, options, hints)
    names_aside = [raw.names[at] for at in sorted(aside)]
    if sheet is not None:
        for role, name in roles.items():
            if role not in own:
                at = sheet.require(role, name, "the file lacks it, and metadata")
                take(sheet, role, at)
                names_aside.append(sheet.names[at])
            elif own[role] != key and sheet.find(name) is not None:
                raise InvalidInput(
                    message(
                        "Both the file and metadata have the column {}; keep one.",
                        column_ref([name]),
                    ),
                    "repeated_column",
                )
        if borrowed:
            subject = "the file lacks it, and metadata"
            columns = sorted({sheet.require("covariates", name, subject) for name in borrowed})
            table = _side_by_side(table, _typed(sheet.select(columns), options, hints))
    row_names = raw.texts(raw.positions[raw.index[0]]) if raw.is_transposed and raw.index else None
    named = set(table.columns or ()) if options.keep else set()
    info = FileInfo(row_names, rank, raw.notes + notes, raw.omits_zeros)
    return content | {
        "table" if options.holds == "X" else "scores": msgspec.structs.replace(table, file=info),
        "set_aside": tuple(names_aside) if raw.has_header else (),
        "na": options.na,
        "keep": [name for name in (*keep, *options.keep) if name in named],
    }


def _only_segments(options: FileOptions, hints: Hints) -> list[str]:
    """The segments that are not also features."""
    features = set(map(fold, (*hints.features, *options.keep))) if options.segment else set()
    return [name for name in options.segment if fold(name) not in features]


def _read_segments(
    raw: RawTable, sheet: RawTable | None, options: FileOptions, hints: Hints
) -> dict[str, list[str]]:
    check_segment_count(len(names := dict.fromkeys(options.segment)))
    segments = {}
    for name in names:
        if sheet is None or raw.find(name) is not None:
            source, at = raw, raw.require("segment", name)
        else:
            source, at = sheet, sheet.require("segment", name, "the file lacks it, and metadata")
        segments[name] = _read_role(source, "segment", at, options, hints)
    return segments


def _typed(raw: RawTable, options: FileOptions, hints: Hints) -> Table:
    verbatim = set(map(fold, options.verbatim))
    return cells.read_columns(
        raw,
        options.na,
        lambda name: bool(hints.text) and fold(name) in hints.text,
        lambda name: bool(verbatim) and fold(name) in verbatim,
    )


def _side_by_side(left: Table, right: Table) -> Table:
    if left.columns is None or right.columns is None:
        raise InvalidInput("Covariates from metadata need a file whose columns have names.")
    first = len(left.columns)
    return Table(
        np.hstack([left.values, right.values]),
        left.columns + right.columns,
        {**left.levels, **{first + at: levels for at, levels in right.levels.items()}},
        {**left.declared, **{first + at: kind for at, kind in right.declared.items()}},
        booleans=left.booleans,
    )


def _is_verbatim(raw: RawTable, at: int, options: FileOptions) -> bool:
    return fold(raw.names[at]) in map(fold, options.verbatim)


def _read_role(raw: RawTable, role: str, at: int, options: FileOptions, hints: Hints) -> Any:
    verbatim = _is_verbatim(raw, at, options)
    if role == "target":
        return cells.read_labels(raw, at, verbatim or hints.has_text_labels, options.na)
    if role == "segment":
        return cells.read_segment(raw, at, verbatim, options.na)
    return cells.read_weights(raw, at) if role == "weight" else cells.read_keys(raw, at, verbatim)


def _read_outcomes(
    file: bytes, sheet: bytes | None, options: FileOptions, limits: Limits, hints: Hints
) -> dict[str, Any]:
    """Ids and outcomes. Other columns are ignored, and of just two, one name is enough."""
    if sheet is not None or options.transpose:
        raise InvalidInput("Outcomes come as one file, with a row for each id.")
    raw = open_file(file, options, limits, lambda _: True)
    raw = totals.without_totals_row(raw, [], bool(options.totals), hints)
    id_at = raw.require("id", options.id) if options.id else raw.find("id")
    y_at = raw.require("target", options.target) if options.target else raw.find("y")
    if len(raw.names) == 2:
        id_at = 1 - y_at if id_at is None and y_at is not None else id_at
        y_at = 1 - id_at if y_at is None and id_at is not None else y_at
    if id_at is None or y_at is None or id_at == y_at:
        raise InvalidInput(
            message(
                "The file has the columns {}; name the one with the ids in `id`, and the one with "
                "the outcomes in `target`.",
                quoted(raw.names),
            ),
            "missing_column",
        )
    return {
        "ids": _read_role(raw, "id", id_at, options, hints),
        "y": _read_role(raw, "target", y_at, options, hints),
    }
