"""Where the table lies in a text file: its separator, its header and its first row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from chartwise.data.number_formats import MISSING, TRUTHS, are_numbers, is_number
from chartwise.errors import InvalidInput, message, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.errors import Undecodable
from chartwise_service.codecs.files.dialects import HASH_HEADER, dialect_of
from chartwise_service.codecs.forms import FileOptions

# In order of preference: decimal commas can look as regular as the semicolons between them.
_SEPARATORS = "\t;,|"
_HEAD_LINES = 24
_MIN_NAMED_ROWS = 3
_HEAD_BYTES = 1 << 15
_MAX_SKIPPED_LINES = 10_000
# The default format of numpy.savetxt, in which nobody writes a name.
_SAVETXT = re.compile(r"-?\d\.\d{18}e[-+]\d+")


class Layout(NamedTuple):
    separator: str
    names: list[str] | None
    """As many as `first_row` has cells. None if the file has no header."""
    first_row: list[str]
    start: int
    """The offset of the line after the header."""
    is_numeric: list[bool]
    """For each column, whether its first rows suggest numbers."""
    is_ragged: bool = False
    """Whether rows may stop short."""
    n_titles: int = 0
    """The lines above the header that are neither empty nor comments."""


class _Row(NamedTuple):
    cells: list[str]
    extent: int
    """The number of cells up to the last one that is filled."""
    start: int
    end: int

    @property
    def is_comment(self) -> bool:
        first = self.cells[0]
        return first[:1] == "#" and first not in MISSING and not HASH_HEADER.match(first)


def find_layout(
    data: bytes,
    options: FileOptions,
    limits: Limits,
    is_text: Callable[[str], bool] | None = None,
    is_ragged: bool = False,
    separator: str | None = None,
) -> Layout:
    header = options.header
    separator, rows = _split(_head(data, limits), separator)
    if not rows:
        raise InvalidInput("The file is empty; send a header and rows.", "empty_table")
    if header is False or (header is None and any(map(_SAVETXT.fullmatch, rows[0].cells[:16]))):
        first = next((row for row in rows if not row.is_comment or _is_data(row, 2)), rows[0])
        # Rows of missing values may come before it.
        start = max((row.end for row in rows if row.end <= first.start), default=0)
        below = [row for row in rows if row.start >= first.start]
        return Layout(separator, None, first.cells, start, _numeric_columns(first.cells, below))

    at = _header_index(rows)
    names = rows[at].cells
    if names[0].startswith("# ") and not HASH_HEADER.match(names[0]):
        names[0] = names[0][1:].strip()
    below = [row for row in rows[at + 1 :] if not row.is_comment or _is_data(row, 2)]
    below = below or [row for row in rows[at + 1 :] if len(row.cells) == len(names)]
    if header is None and _could_be_data(names, below, bool(options.transpose), is_text):
        raise InvalidInput(
            message(
                "The first row ({}) looks like data. Say `header=true` if it names the columns, "
                "or `header=false` if it is data.",
                quoted(names, 4),
            ),
            "ambiguous_header",
        )
    if not below:
        raise InvalidInput("The file has a header but no rows; send at least one.", "empty_table")
    cells = below[0].cells
    if is_ragged := is_ragged or bool((dialect := dialect_of(names)) and dialect.is_profile):
        below = [row for row in below if not row.is_comment] or below
        cells = below[0].cells + [""] * (len(names) - len(below[0].cells))
    if len(cells) != len(names):
        is_quoted = data[below[0].start : below[0].start + 1] == b'"'
        starts_with_text = bool(is_text and is_text(names[0]))
        names = _fitted(names, below, separator == ",", is_quoted, starts_with_text)
    n_titles = sum(row.cells[0][:1] != "#" for row in rows[:at])
    numeric = _numeric_columns(cells, below)
    return Layout(separator, names, cells, rows[at].end, numeric, is_ragged, n_titles)


def _head(data: bytes, limits: Limits) -> list[bytes]:
    """The first lines: enough to get past any title, and into the rows."""
    lines: list[bytes] = []
    n_filled = size = 0
    for line in io.BytesIO(data):
        if len(line) > limits.columns:
            widest = max(line.count(separator.encode()) for separator in _SEPARATORS)
            # A few columns may turn out not to be features.
            limits.check_shape("The file", 1, widest + 1 if widest > limits.columns + 64 else 0)
        lines += line.splitlines(keepends=True)
        size += len(line)
        n_filled += line[:1] != b"#" and bool(line.strip(b" \t;,\r\n"))
        enough = n_filled >= (_HEAD_LINES if size < _HEAD_BYTES else 5)
        if enough or len(lines) > _MAX_SKIPPED_LINES:
            break
    return lines


def _split(lines: list[bytes], known: str | None) -> tuple[str, list[_Row]]:
    """Choose the separator that gives the most rows of one length."""
    texts = [line.decode() for line in lines]
    sample = "".join([text for text in texts if text[:1] != "#"] or texts)
    offsets = [0]
    for line in lines:
        offsets.append(offsets[-1] + len(line))
    best: tuple[int, str, list[_Row]] | None = None
    present = [known] if known else [each for each in _SEPARATORS if each in sample]
    for separator in present or (", " if " " in sample else ","):
        try:
            rows = _rows(texts, offsets, separator)
        except csv.Error:
            continue
        score = 0
        if len(present) != 1:
            lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
            score = max(lengths.values(), default=0)
            score *= separator != " " or (score > 0 and _are_spaced(rows, score))
        if best is None or score > best[0]:
            best = score, separator, rows
    if best is None:
        raise Undecodable("The file is not a table: a cell at its start has no end.")
    return best[1], best[2]


def _are_spaced(rows: list[_Row], n_alike: int) -> bool:
    """Whether spaces set cells apart. They may as well lie within a name or a number."""
    first, *others = [row for row in rows if not row.is_comment] or rows
    if n_alike > 1 and others:
        return len(first.cells) > 1
    return not others and all(map(_is_cell, first.cells))


def _is_cell(text: str) -> bool:
    return text in MISSING or is_number(text)


def _rows(lines: Iterable[str], offsets: list[int], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    for raw in reader:
        cells = list(map(str.strip, raw))
        if separator == " " and cells[1:]:
            # Neither the space after "#" nor one at the line's end sets a cell apart.
            cells = [f"# {cells[1]}", *cells[2:]] if cells[0] == "#" else cells
            cells = cells[:-1] if not cells[-1] else cells
        extent, end = len(cells), offsets[reader.line_num]
        while extent and not cells[extent - 1]:
            extent -= 1
        if extent:
            rows.append(_Row(cells, extent, start, end))
        start = end
    return rows


def _header_index(rows: list[_Row]) -> int:
    """Pass over titles, notes and comments, but never over a row of data."""
    plain = [row for row in rows if not row.is_comment] or rows
    cells_by_length: dict[int, int] = {}
    for row in plain:
        cells_by_length[len(row.cells)] = cells_by_length.get(len(row.cells), 0) + row.extent
    length = max(cells_by_length, key=cells_by_length.__getitem__)
    width = max(row.extent for row in plain if len(row.cells) == length)
    for at, row in enumerate(rows[:-1]):
        below = rows[at + 1]
        if row.is_comment:
            # As numpy writes a header: "# a,b", with nothing but data below.
            if row.extent == width > 1 and _mostly_numbers(below) and row.cells[0][:4] != "#q2:":
                return at
            continue
        if row.extent >= width or _is_data(row, width):
            return at
        if (row.extent > 1 or width <= 2) and _is_data(below, width):
            return at
    return len(rows) - 1


def _is_data(row: _Row, width: int) -> bool:
    n_numbers = sum(map(is_number, row.cells[:16]))
    return n_numbers >= 2 or (n_numbers == 1 and row.extent >= width)


def _mostly_numbers(row: _Row) -> bool:
    return 2 * sum(map(is_number, row.cells[:16])) >= len(row.cells[:16])


def _could_be_data(
    names: list[str], below: list[_Row], transpose: bool, is_text: Callable[[str], bool] | None
) -> bool:
    if dialect_of(names):
        return False
    if not names[0]:
        numbered = len(names) > 1 and names[1:] == [str(at) for at in range(len(names) - 1)]
        beside = below[0].cells[0] if below else ""
        if numbered or not _is_cell(beside):
            return False
    cells = names[1:] if transpose else names
    filled = (cell for cell in cells if cell not in MISSING)
    if all(is_number(cell) or cell in TRUTHS for cell in filled):
        return any(map(is_number, cells))
    # Names may be years or wavelengths beside a word, but the word would not recur below.
    rows = [row.cells for row in below if len(row.cells) == len(names)]
    if transpose or not rows:
        return False
    recurs = (
        any(name == row[at] for row in rows) for at, name in enumerate(names) if not _is_cell(name)
    )
    if not any(map(is_number, rows[0])):
        # Among text, a column may be named after one of its levels, but most are not.
        is_expected = is_text is not None and any(map(is_text, names))
        return not is_expected and 2 * sum(recurs) > len(names)
    pairs = zip(names, rows[0], strict=True)
    if any(is_number(name) != is_number(cell) for name, cell in pairs if cell not in MISSING):
        return False
    return any(recurs) or len({*names}) < len(names) - names.count("")


def _numeric_columns(first: list[str], rows: list[_Row]) -> list[bool]:
    """Judged by each column's first cell that is not missing."""
    numeric = are_numbers(first)
    for at in () if set(MISSING).isdisjoint(first) else range(len(first)):
        if first[at] in MISSING:
            cells = (row.cells[at] for row in rows if len(row.cells) == len(first))
            numeric[at] = is_number(next((cell for cell in cells if cell not in MISSING), "0"))
    return numeric


def _fitted(
    names: list[str], below: list[_Row], has_commas: bool, is_quoted: bool, starts_with_text: bool
) -> list[str]:
    """Give the header as many cells as the rows have."""
    length = len(below[0].cells)
    extent = max(row.extent for row in below)
    if length == len(names) + 1 == extent and all(len(row.cells) == length for row in below):
        # R leaves out the name of its row names, which are all different. So are the first cells
        # of one or two rows that have a cell too many, unless quotes or text set those apart.
        firsts = [row.cells[0] for row in below]
        is_telling = is_quoted or len(firsts) >= _MIN_NAMED_ROWS
        counted = firsts == [str(at + 1) for at in range(len(firsts))]
        whole = len(names) > 1 and all(map(str.isdigit, firsts))
        # Between commas, a bare 10,5 may be one number, where "10",5 has a row name.
        if has_commas and not is_quoted and all(any(map(str.isdigit, r.cells[1:])) for r in below):
            whole = False
        texts = not any(map(is_number, firsts)) and (is_telling or not starts_with_text)
        if len(set(firsts)) == len(firsts) and (texts or (is_telling and (counted or whole))):
            return ["", *names]
    elif not any(names[length:]) and not any(below[0].cells[len(names) :]):
        return names[:length] + [""] * (length - len(names))
    raise InvalidInput(
        f"The header has {len(names)} cells ({quoted(names, 4)}), but the first row has {length} "
        f"({quoted(below[0].cells, 4)}). Give each column a name, and quote cells that hold "
        "the separator.",
        "ragged_rows",
    )
