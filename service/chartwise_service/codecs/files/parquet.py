"""Parquet files into a raw table."""

import io
from typing import Any

import pyarrow as pa

from chartwise.data.table import check_names
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import check_file_shape, check_unpacked
from chartwise_service.codecs.files.columnar import as_raw_table, reading
from chartwise_service.codecs.files.parquet_pages import unpacked_size
from chartwise_service.codecs.files.raw_table import RawTable


class _Metered(io.BytesIO):
    """A file that adds up its pages' own sizes, as pyarrow fetches each column of each group.

    pyarrow unpacks a page to the size that the page states, whatever the footer has promised.
    """

    def __init__(self, data: bytes, limits: Limits) -> None:
        super().__init__(data)
        self._limits = limits
        self.size = 0

    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        self.size += unpacked_size(chunk)
        check_unpacked(self.size, self._limits)
        return chunk


def read_parquet(data: bytes, limits: Limits) -> RawTable:
    with reading("The Parquet file"):
        reader = _reader(pa.BufferReader(data))
        about, schema = reader.metadata, reader.schema_arrow
        # Never ask a group for its columns: if they are damaged, pyarrow ends the process.
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        n_rows = sum(max(group.num_rows, 0) for group in groups)
        check_file_shape("The file", n_rows, about.num_columns, limits)
        leaves = list(map(about.schema.column, range(about.num_columns)))
        promised = sum(max(group.total_byte_size, 0) for group in groups)
        check_unpacked(max(promised, n_rows * sum(max(c.length, 0) for c in leaves)), limits)
        names = schema.names
        check_names(names, len(names))

        # One stored value may stand for any number of a list's entries, so lists are not read.
        flat = [at for at, path in enumerate(reader.column_paths) if len(path) == 1]
        flat = [at for at in flat if not leaves[at].max_repetition_level]
        texts = [at for at in flat if leaves[at].physical_type == "BYTE_ARRAY"]
        categories = [leaves[at].name for at in texts if leaves[at].logical_type.type == "ENUM"]
        if texts:
            categories += [field.name for field in schema if pa.types.is_dictionary(field.type)]
        try:
            # As a dictionary, a long text that is repeated takes up its memory only once.
            reader = _reader(_Metered(data, limits), metadata=about, read_dictionary=texts)
            cells = _read(reader, flat, n_rows + 1, limits)
        except OSError:
            # pyarrow makes no dictionary of delta-encoded text.
            step = limits.artifact_bytes // _longest_row(data, about, texts, limits)
            cells = _read(_reader(_Metered(data, limits), metadata=about), flat, step, limits)
        if cells.num_columns < len(names):
            found = dict(zip(cells.column_names, cells.columns, strict=True))
            unread = pa.nulls(n_rows, pa.list_(pa.null()))
            cells = pa.Table.from_arrays([found.get(name, unread) for name in names], names)
        return as_raw_table(cells.replace_schema_metadata(schema.metadata), limits, categories)


def _reader(file: Any, **options: Any) -> Any:
    """ParquetFile, which wraps this, takes longer to index a wide file than to read it."""
    import pyarrow.parquet

    reader = pyarrow.parquet.ParquetReader()
    reader.open(file, pre_buffer=False, **options)
    return reader


def _read(reader: Any, columns: list[int], step: int, limits: Limits) -> Any:
    batches, size, groups = [], 0, range(reader.num_row_groups)
    for batch in reader.iter_batches(step, groups, columns, use_threads=False) if columns else ():
        size += batch.get_total_buffer_size()
        check_unpacked(size, limits)
        batches.append(batch)
    return pa.Table.from_batches(batches) if batches else pa.table({})


def _longest_row(data: bytes, about: Any, texts: list[int], limits: Limits) -> int:
    """No row has more text than the pages of its group."""
    file, longest = _Metered(data, limits), 1
    reader = _reader(file, metadata=about)
    for group in range(about.num_row_groups):
        before = file.size
        next(reader.iter_batches(1, [group], texts, use_threads=False), None)
        longest = max(longest, file.size - before)
    return longest
