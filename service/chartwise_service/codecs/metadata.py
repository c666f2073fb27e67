"""Joining a sheet of metadata to a file's samples."""

import pyarrow as pa

from chartwise.errors import InvalidInput, quoted
from chartwise_service.codecs.cells import read_keys
from chartwise_service.codecs.sheet import Sheet


def join_column(sheet: Sheet, about: Sheet, id_column: int | None) -> int:
    """The file's column of sample ids."""
    labels = (sheet.find(name) for name in (_id_name(about), *sheet.index))
    for at in (id_column, *labels):
        if at is not None:
            return at
    if pa.types.is_string(sheet.column(0).type):
        return 0
    raise InvalidInput(
        "metadata is joined by sample id; name the file's column of ids in id.", "missing_column"
    )


def _id_name(about: Sheet) -> str:
    return next((name for name in about.index if name in about.positions), about.names[0])


def in_order_of(about: Sheet, sheet: Sheet, key: int) -> Sheet:
    """The metadata's row for each of the sheet's rows."""
    at = about.find(sheet.names[key])
    at = about.positions[_id_name(about)] if at is None else at
    rows: dict[str, int] = {}
    for row, sample in enumerate(read_keys(about, at, verbatim=True)):
        if rows.setdefault(sample, row) != row:
            raise InvalidInput(
                f"metadata has two rows for the sample {quoted([sample])}; keep one. If its column "
                f"{quoted([about.names[at]])} does not hold the sample ids, put those first.",
                "repeated_sample",
            )
    samples = read_keys(sheet, key, verbatim=True)
    if missing := [sample for sample in samples if sample not in rows]:
        raise InvalidInput(
            f"metadata lacks the samples {quoted(missing)}. Its column "
            f"{quoted([about.names[at]])} has {quoted(rows, 3)}.",
            "missing_sample",
        )
    return about.rows([rows[sample] for sample in samples])
