"""A file into a table and the columns that go with it. Imported on first use, with pyarrow."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from chartwise.data.columns import fold
from chartwise.data.table import Table
from chartwise.errors import InvalidInput, quoted
from chartwise.limits import Limits
from chartwise_service.codecs import impostors
from chartwise_service.codecs.arrow_in import read_arrow
from chartwise_service.codecs.cells import read_keys, read_labels, read_numbers
from chartwise_service.codecs.delimited import Blanks, read_delimited
from chartwise_service.codecs.fields import ROLES
from chartwise_service.codecs.forms import FileOptions, FitForm, Form, RowsForm, TableForm
from chartwise_service.codecs.media import ARROW_MAGICS, NPY_MAGIC, is_parquet
from chartwise_service.codecs.metadata import in_order_of, join_column
from chartwise_service.codecs.npy import read_npy
from chartwise_service.codecs.parquet import read_parquet
from chartwise_service.codecs.sheet import Sheet, numbered, tidied
from chartwise_service.codecs.transposing import transposed


def read_file(
    file: bytes,
    metadata: bytes | None,
    form: Form,
    options: FileOptions,
    limits: Limits,
    set_aside: Sequence[str],
) -> dict[str, Any]:
    """What the file supplies, under the names that `Decoded` gives it."""
    try:
        if not isinstance(form, TableForm):
            return _read_outcomes(file, metadata, options, limits)
        sheet, options = _read_samples(file, form, options, limits, set_aside, metadata is not None)
        about = None if metadata is None else _open_text(metadata, options, limits)
        return _assign(sheet, about, options, limits, set_aside, not isinstance(form, RowsForm))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError) as error:
        # Such as a column of lists that is named as the target.
        raise InvalidInput(f"A column cannot be used: {error!s:.200}.", "invalid_column") from None


def _open(
    data: bytes,
    options: FileOptions,
    limits: Limits,
    is_text: Callable[[str], bool] | None,
    blanks: Blanks = "spacers",
) -> Sheet:
    if is_parquet(data):
        sheet = read_parquet(data, limits)
    elif data.startswith(ARROW_MAGICS):
        sheet = read_arrow(data, limits)
    elif data.startswith(NPY_MAGIC):
        values = read_npy(data, limits)
        sheet = Sheet(values, numbered(values), has_header=False)
    else:
        sheet = read_delimited(data, options, limits, is_text, blanks)
    sheet = tidied(sheet)
    if not sheet.n_rows or not sheet.names:
        raise InvalidInput("The file has no rows; send at least one.", "empty_table")
    return sheet


def _open_text(metadata: bytes, options: FileOptions, limits: Limits) -> Sheet:
    return _open(metadata, FileOptions(decimal=options.decimal), limits, lambda _: True)


def _read_samples(
    file: bytes,
    form: TableForm,
    options: FileOptions,
    limits: Limits,
    set_aside: Sequence[str],
    joins: bool,
) -> tuple[Sheet, FileOptions]:
    """The sheet with a row for each sample, and the options that remain to be applied to it."""
    features = form.features
    roles = {fold(name) for name in (options.target, options.id, options.group) if name}

    def is_text(name: str) -> bool:
        # Which column joins the metadata, or which rows have roles, is not known yet.
        if options.transpose or (features and roles):
            return bool(roles)
        if name in set_aside or name in options.drop:
            return True
        return (bool(roles) and fold(name) in roles) or (joins and impostors.is_key(name))

    if features is not None and options.header is None:
        options = msgspec.structs.replace(options, header=False)
    # A row of data would have something in the column of a role.
    blanks: Blanks = "spacers"
    if not (roles or joins or options.transpose):
        blanks = "gaps_if_others" if isinstance(form, FitForm) else "gaps"
    has_text = roles or joins or set_aside or options.drop
    sheet = _open(file, options, limits, is_text if has_text else None, blanks)
    if options.transpose or (options.transpose is None and sheet.is_qiime):
        limits.check_shape("The transposed file", len(sheet.names) - 2, sheet.n_rows - 4)
        sheet, options = transposed(sheet, options)
    if features is None:
        return sheet, options
    if sheet.has_header or len(features) != len(sheet.names):
        has = "names its own" if sheet.has_header else f"has {len(sheet.names)}"
        raise InvalidInput(f"features names {len(features)} columns, but the file {has}.")
    return tidied(replace(sheet, names=features, has_header=True)), options


def _assign(
    sheet: Sheet,
    about: Sheet | None,
    options: FileOptions,
    limits: Limits,
    set_aside: Sequence[str],
    is_new: bool,
) -> dict[str, Any]:
    """Give each column its role. `is_new` says that no model knows the features already."""
    roles = {role: name for role in ROLES if (name := getattr(options, role)) is not None}
    own = {
        role: sheet.require(role, name)
        for role, name in roles.items()
        if about is None or sheet.find(name) is not None
    }
    key = None if about is None else join_column(sheet, about, own.get("id"))
    kept = {sheet.require("keep", name) for name in options.keep}
    aside = {*own.values(), *(sheet.require("drop", name) for name in options.drop)}
    if both := kept & aside:
        raise InvalidInput(
            f"The columns {quoted(sheet.names[at] for at in sorted(both))} are named both in "
            "keep and in another option; a column is a feature or it is not."
        )
    unspoken = (sheet.positions.get(name) for name in (*sheet.index, *set_aside))
    aside |= {at for at in (key, *unspoken) if at is not None} - kept
    features = list(filterfalse(aside.__contains__, range(len(sheet.names))))

    sheet = impostors.without_totals_row(sheet, features, options.totals)
    limits.check_shape("The file", sheet.n_rows, len(features))
    table = _table(sheet.select(features) if aside else sheet)
    if options.totals is None and (is_new or "target" in roles):
        impostors.refuse_bare_totals_row(table.values)
    if is_new and table.columns and not table.unusable:
        names = {sheet.names[at] for at in kept}
        impostors.refuse_doubtful_columns(table.columns, table.values, names)

    content = {"table" if options.holds == "X" else "scores": table} | {
        ROLES[role]: _read_role(sheet, role, at, options) for role, at in own.items()
    }
    names_aside = [sheet.names[at] for at in sorted(aside)]
    if about is not None and key is not None:
        about = in_order_of(about, sheet, key)
        for role, name in roles.items():
            if role not in own:
                at = about.require(role, name, "the file lacks it, and metadata")
                content[ROLES[role]] = _read_role(about, role, at, options)
                names_aside.append(about.names[at])
            elif own[role] != key and about.find(name) is not None:
                raise InvalidInput(
                    f"Both the file and metadata have the column {quoted([name])}; keep one.",
                    "repeated_column",
                )
    return content | {"set_aside": tuple(names_aside) if sheet.has_header else ()}


def _table(sheet: Sheet) -> Table:
    values, complaints = read_numbers(sheet)
    names = sheet.names
    if complaints:
        values = np.ascontiguousarray(np.delete(values, list(complaints), axis=1))
        names = [name for at, name in enumerate(names) if at not in complaints]
    unusable = {sheet.names[at]: complaint for at, complaint in complaints.items()}
    return Table(values, tuple(names) if sheet.has_header else None, unusable=unusable)


def _read_role(sheet: Sheet, role: str, at: int, options: FileOptions) -> Any:
    verbatim = fold(sheet.names[at]) in map(fold, options.verbatim)
    if role == "target":
        return read_labels(sheet, at, verbatim)
    if role != "weight":
        return read_keys(sheet, at, verbatim)
    values, complaints = read_numbers(sheet.select([at]))
    for complaint in complaints.values():
        raise InvalidInput(complaint, "invalid_weights")
    return values[:, 0]


def _read_outcomes(
    file: bytes, metadata: bytes | None, options: FileOptions, limits: Limits
) -> dict[str, Any]:
    """Ids and outcomes. Other columns are ignored, and of just two, one name is enough."""
    if metadata is not None or options.transpose:
        raise InvalidInput("Outcomes come as one file, with a row for each id.")
    sheet = _open(file, options, limits, lambda _: True)
    sheet = impostors.without_totals_row(sheet, [], bool(options.totals))
    id_at = sheet.require("id", options.id) if options.id else sheet.find("id")
    y_at = sheet.require("target", options.target) if options.target else sheet.find("y")
    if len(sheet.names) == 2:
        id_at = 1 - y_at if id_at is None and y_at is not None else id_at
        y_at = 1 - id_at if y_at is None and id_at is not None else y_at
    if id_at is None or y_at is None or id_at == y_at:
        raise InvalidInput(
            f"The file has the columns {quoted(sheet.names)}; name the one with the ids in id, "
            "and the one with the outcomes in target.",
            "missing_column",
        )
    return {
        "ids": _read_role(sheet, "id", id_at, options),
        "y": _read_role(sheet, "target", y_at, options),
    }
