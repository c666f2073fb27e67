"""One sheet of an Excel workbook into CSV text, through openpyxl or, for .xls, xlrd."""

import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

import orjson

from chartwise.errors import InvalidInput, LimitExceeded, message, option_ref, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.bodies import check_file_shape, check_unpacked
from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType
from chartwise_service.codecs.files.containers import OLE_MAGIC, open_member, reading

# XML that is held as a tree takes up to twenty times its size.
_MAX_TREE_BYTES = 32 << 20
_MAX_ELEMENTS = 2_000_000
_MAX_PROLOG_BYTES = 4096
_MAX_CACHED_DATES = 4096
_NAMESPACE = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_ROW, _FORMULA, _MERGED = (_NAMESPACE + tag for tag in ("row", "f", "mergeCell"))
_NEEDS_QUOTES = re.compile('[",\r\n]')
_PASSWORD = "The workbook is protected by a password; save a copy without one."

_Row = tuple[int, int, list[str]]
"""A row's number, its first column with a value, and its cells from there to the last such."""
_Formatter = Callable[[float], str]


class _Worksheet(NamedTuple):
    name: str
    is_visible: bool
    rows: Callable[[list[str]], Iterator[_Row]]
    """Yields the rows that have a value, and adds to the notes that it is given."""


def read_workbook(data: bytes, sheet: str | None, limits: Limits) -> tuple[bytes, list[str]]:
    """The sheet as UTF-8 CSV, with its rows in their places, and notes on what was changed."""
    with reading("The workbook"):
        sheets = _xls_sheets(data) if data.startswith(OLE_MAGIC) else _Xlsx(data, limits).sheets
        notes: list[str] = []
        chosen = _only_sheet(sheets, notes) if sheet is None else _named_sheet(sheets, sheet)
        return _as_csv(chosen, notes, limits), notes


def _named_sheet(sheets: list[_Worksheet], name: str) -> _Worksheet:
    for fold in (str, lambda text: text.strip().casefold()):
        for sheet in sheets:
            if fold(sheet.name) == fold(name):
                return sheet
    raise InvalidInput(
        message("`sheet` is {}, but the workbook has {}.", quoted([name]), _names(sheets))
    )


def _only_sheet(sheets: list[_Worksheet], notes: list[str]) -> _Worksheet:
    filled = [sheet for sheet in sheets if next(sheet.rows([]), None)]
    if not filled:
        raise InvalidInput("The workbook has no sheet with data.", "empty_table")
    visible = [sheet for sheet in filled if sheet.is_visible]
    if len(visible) != 1:
        raise InvalidInput(
            message(
                "The workbook has data in the {} {}; choose one with {}.",
                "sheets" if visible else "hidden sheets",
                _names(visible or filled),
                option_ref("sheet", text="the option sheet"),
            )
        )
    if hidden := [sheet for sheet in filled if not sheet.is_visible]:
        notes.append(f"Hidden sheets were left out: {_names(hidden)}.")
    return visible[0]


def _names(sheets: list[_Worksheet]) -> str:
    return quoted((sheet.name for sheet in sheets), max_shown=30)


def _as_csv(sheet: _Worksheet, notes: list[str], limits: Limits) -> bytes:
    """Lines are padded last, when the extent of the values is known and within the limits."""
    subject = f"The sheet {quoted([sheet.name])}"
    lines: list[tuple[int, int, int, bytes]] = []
    height = left = right = size = 0
    for number, first, texts in sheet.rows(notes):
        if number <= height:
            raise ValueError(f"row {number} is out of order")
        last = first + len(texts) - 1
        height, left, right = number, min(left or first, first), max(right, last)
        try:
            check_file_shape("it", height - 1, right - left + 1, limits)
        except LimitExceeded as error:
            # A stray value far from the table is hard to find without its address.
            raise LimitExceeded(f"{subject} reaches {_address(height, right)}: {error}") from None
        # A long text is stored once, however many cells have it.
        check_unpacked(size + sum(map(len, texts)), limits)
        line = _line(texts)
        size += len(line)
        lines.append((number, first, last, line))
    if not lines:
        raise InvalidInput(f"{subject} is empty.", "empty_table")
    check_unpacked(size, limits)
    if left > 1:
        notes.append(f"The empty columns before column {_address('', left)} were left out.")
    padded = [b"," * (right - left) or b'""'] * height
    for number, first, last, line in lines:
        padded[number - 1] = b"," * (first - left) + line + b"," * (right - last)
    return b"\n".join([*padded, b""])


def _line(texts: list[str]) -> bytes:
    """Quoted as by the csv module, which takes far longer over rows that need no quotes."""
    line = ",".join(texts)
    if line.count(",") >= len(texts) or '"' in line or "\n" in line or "\r" in line:
        line = ",".join(
            '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
            for text in texts
        )
    return line.encode(errors="replace")


def _address(row: int | str, column: int) -> str:
    letters = ""
    while column > 0:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row}"


def _merged_note(first: str) -> str:
    return f"Merged cells, such as {first:.24}, have their value in the first cell only."


def _formatters(codes: Iterable[str | None], is_1904: bool) -> dict[int, _Formatter]:
    """How each style writes a number, given the styles' number formats."""
    from openpyxl.styles.numbers import is_date_format, is_timedelta_format
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    formatters: dict[int, _Formatter] = {}
    epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
    for style, code in enumerate((code or "")[:255] for code in codes):
        if is_date_format(code):
            convert = partial(from_excel, epoch=epoch, timedelta=is_timedelta_format(code))
            formatters[style] = lru_cache(_MAX_CACHED_DATES)(partial(_date_text, convert))
        elif len(code) > 1 and not code.strip("0"):
            formatters[style] = partial(_padded_text, len(code))
    return formatters


def _number_text(value: float) -> str:
    return repr(value).removesuffix(".0")


def _padded_text(width: int, value: float) -> str:
    text = _number_text(value)
    return text.zfill(width) if text.isdigit() else text


def _date_text(convert: Callable[[float], Any], value: float) -> str:
    try:
        return _iso_text(convert(value))
    except (OverflowError, ValueError):
        return _number_text(value)


def _iso_text(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{'-' * (value.days < 0)}PT{_number_text(abs(value).total_seconds())}S"
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return str(value.isoformat())


class _Xlsx:
    """openpyxl's parsers without `load_workbook`, which gives a formula or its value, not both."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        from openpyxl.cell.text import Text
        from openpyxl.packaging.manifest import Manifest
        from openpyxl.reader.excel import _find_workbook_part
        from openpyxl.reader.workbook import WorkbookParser
        from openpyxl.xml.constants import ARC_CONTENT_TYPES, SHARED_STRINGS

        self._archive, self._limits = zipfile.ZipFile(io.BytesIO(data)), limits
        parts = [info for info in self._archive.infolist() if info.filename.endswith(".xml")]
        check_unpacked(sum(info.file_size for info in parts), limits)
        manifest = Manifest.from_tree(self._tree(ARC_CONTENT_TYPES))
        path = _find_workbook_part(manifest).PartName[1:]
        root = self._tree(path)
        if not root.tag.startswith(_NAMESPACE):
            raise UnsupportedMediaType(
                "The file is a Strict Open XML workbook; save it as a plain .xlsx or as CSV."
            )
        settings = root.find(_NAMESPACE + "calcPr")
        self._is_stale = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")
        book = WorkbookParser(self, path, keep_links=False)
        book.parse()
        self._formatters = _formatters(self._number_formats(), book.wb.epoch.year == 1904)
        self._strings: list[str] = []
        if part := manifest.find(SHARED_STRINGS):
            items = self._elements(part.PartName[1:], _NAMESPACE + "si")
            self._strings = [_unescaped(Text.from_tree(item).content) for item in items]
        found = [(s, link.target) for s, link in book.find_sheets() if "/worksheet" in link.Type]
        # Several sheets may share one part, which is then unpacked for each.
        check_unpacked(sum(self._archive.getinfo(name).file_size for _, name in found), limits)
        self.sheets = [
            _Worksheet(sheet.name, sheet.state == "visible", partial(self._rows, name))
            for sheet, name in found
        ]

    def read(self, name: str) -> bytes:
        """A whole part, as openpyxl asks of an archive."""
        part, size = self._open(name)
        with part:
            if size > _MAX_TREE_BYTES:
                raise LimitExceeded(
                    f"The workbook's part {quoted([name])} unpacks to over "
                    f"{_MAX_TREE_BYTES:,} bytes, the limit."
                )
            return part.read(size)

    def _open(self, name: str) -> tuple[zipfile.ZipExtFile, int]:
        part, size = open_member(self._archive, name)
        check_unpacked(size, self._limits)
        # A document type could declare entities, which expand far beyond the size just checked.
        found: list[str] = []
        parser = expat.ParserCreate()
        parser.StartDoctypeDeclHandler = lambda *_: found.append("doctype")
        parser.StartElementHandler = lambda *_: found.append("element")
        while not found and part.tell() < min(size, _MAX_PROLOG_BYTES):
            parser.Parse(part.read(256) or b"\0")
        if found[:1] != ["element"]:
            raise ValueError(f"{name} is not plain XML")
        part.seek(0)
        return part, size

    def _tree(self, name: str) -> ElementTree.Element:
        return ElementTree.fromstring(self.read(name))

    def _elements(self, name: str, *tags: str) -> Iterator[ElementTree.Element]:
        """Stream a part's elements of these tags, and free each after use."""
        held = freed = 0
        with self._open(name)[0] as part:
            for _, element in ElementTree.iterparse(part):
                held += 1
                if element.tag in tags:
                    yield element
                    element.clear()
                    held, freed = 0, freed + 1
                    # The parser keeps the emptied element.
                    check_unpacked(64 * freed, self._limits)
                elif held > _MAX_ELEMENTS:
                    raise ValueError(f"{name} has too many elements that are not cells")

    def _number_formats(self) -> list[str | None]:
        """openpyxl's stylesheet would also check fonts and fills, and refuse files for those."""
        from openpyxl.styles.numbers import BUILTIN_FORMATS
        from openpyxl.xml.constants import ARC_STYLE

        if ARC_STYLE not in self._archive.namelist():
            return []
        root = self._tree(ARC_STYLE)
        # The formats 27 to 36 and 50 to 58 are dates and times of East Asian locales.
        codes = BUILTIN_FORMATS | dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd")
        for custom in root.iterfind("{*}numFmts/{*}numFmt"):
            codes[int(custom.attrib["numFmtId"])] = custom.get("formatCode")
        return [codes.get(int(xf.get("numFmtId", 0))) for xf in root.iterfind("{*}cellXfs/{*}xf")]

    def _rows(self, path: str, notes: list[str]) -> Iterator[_Row]:
        from openpyxl.worksheet._reader import WorkSheetParser

        parser = WorkSheetParser(None, self._strings, data_only=True)
        merged = unsaved = zero = None
        is_calculated = False
        for row in self._elements(path, _ROW, _MERGED):
            if row.tag == _MERGED:
                merged = merged or row.get("ref")
                continue
            number, parsed = parser.parse_row(row)
            parser.row_dimensions.clear()
            cells = {
                cell["column"]: text
                for cell in parsed
                if cell["value"] is not None and (text := self._text(cell))
            }
            if next(row.iter(_FORMULA), None) is not None:
                for element, cell in zip(row, parsed, strict=True):
                    if element.find(_FORMULA) is None:
                        continue
                    # Only a formula of text may have an empty result.
                    is_text = element.get("t") == "str" and element.find("{*}v") is not None
                    if cell["value"] is None and not is_text:
                        unsaved = unsaved or _address(number, cell["column"])
                        cells[cell["column"]] = "="
                    elif cell["value"] == 0 and cell["data_type"] == "n":
                        zero = zero or _address(number, cell["column"])
                    else:
                        is_calculated = True
            # The row comes first, so that looking for data in a sheet refuses nothing.
            if cells:
                columns = range(min(cells), max(cells) + 1)
                yield number, columns[0], [cells.get(column, "") for column in columns]
            if unsaved:
                raise _uncalculated(unsaved)
        # XlsxWriter saves 0 for every formula, and asks Excel to calculate them on opening.
        if zero and self._is_stale and not is_calculated:
            raise _uncalculated(zero)
        if merged:
            notes.append(_merged_note(merged))

    def _text(self, cell: dict[str, Any]) -> str:
        value, kind = cell["value"], cell["data_type"]
        if kind == "n":
            return self._formatters.get(cell["style_id"], _number_text)(value)
        if kind == "b":
            return "TRUE" if value else "FALSE"
        return _iso_text(value) if kind == "d" else str(value)


def _unescaped(text: str) -> str:
    from openpyxl.utils.escape import unescape

    return str(unescape(text)) if "_x" in text else text


def _uncalculated(address: str) -> InvalidInput:
    return InvalidInput(
        f"The formula in cell {address} has no saved value. Open the workbook in Excel or "
        "LibreOffice, recalculate it and save it, or replace the formulas with values."
    )


class _SectorTable(dict[int, int]):
    """Gives each sector's successor once, as xlrd would follow a circular chain for ever."""

    def __getitem__(self, sector: int) -> int:
        if sector not in self:
            raise ValueError("its chain of sectors is broken")
        return self.pop(sector)


def _xls_sheets(data: bytes) -> list[_Worksheet]:
    import xlrd

    log = io.StringIO()
    document = xlrd.compdoc.CompDoc(data, logfile=log)
    if any(entry.name == "EncryptedPackage" for entry in document.dirlist):
        raise Undecodable(_PASSWORD)
    document.SSAT = _SectorTable(enumerate(document.SSAT))
    stream = document.get_named_stream("Workbook") or document.get_named_stream("Book")
    if not stream or stream.startswith(OLE_MAGIC):
        raise UnsupportedMediaType(
            "The file is an Office document, but not a workbook; export the table as CSV."
        )
    try:
        book = xlrd.open_workbook_xls(
            file_contents=stream,
            logfile=log,
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise Undecodable(_PASSWORD) from None
        raise
    codes = {key: each.format_str for key, each in book.format_map.items()}
    formatters = _formatters((codes.get(xf.format_key) for xf in book.xf_list), book.datemode == 1)
    return [
        _Worksheet(name, not book._sheet_visibility[at], partial(_xls_rows, book, at, formatters))
        for at, name in enumerate(book.sheet_names())
    ]


def _xls_rows(
    book: Any, index: int, formatters: dict[int, _Formatter], notes: list[str]
) -> Iterator[_Row]:
    import xlrd

    sheet, blank, number = book.sheet_by_index(index), None, xlrd.XL_CELL_NUMBER
    for row in range(sheet.nrows):
        kinds, values = sheet._cell_types[row], sheet._cell_values[row]
        styles = sheet._cell_xf_indexes[row]
        others = [at for at, kind in enumerate(kinds) if kind != number or styles[at] in formatters]
        numbers = values.copy()
        for at in others:
            numbers[at] = 0
        # repr alone would take as long as xlrd does.
        texts = (orjson.dumps(numbers)[1:-1].decode() + ",").replace(".0,", ",").split(",")
        for at in others:
            kind, value = kinds[at], values[at]
            if kind in (number, xlrd.XL_CELL_DATE):
                value = formatters.get(styles[at], _number_text)(value)
            elif kind == xlrd.XL_CELL_BOOLEAN:
                value = "TRUE" if value else "FALSE"
            elif kind == xlrd.XL_CELL_ERROR:
                value = xlrd.error_text_from_code[value]
            elif kind == xlrd.XL_CELL_TEXT and not value:
                blank = blank or _address(row + 1, at + 1)
            texts[at] = value
        while texts and not texts[-1]:
            texts.pop()
        if texts:
            start = texts.index(next(filter(None, texts)))
            yield row + 1, start + 1, texts[start:]
    if blank:
        # In .xls, a formula that was never calculated is saved just like one that gives "".
        notes.append(
            f"Cells with empty text, such as {blank}, are missing values. If they are formulas "
            "that were never calculated, open the workbook in Excel and save it."
        )
    for top, bottom, left, right in sheet.merged_cells[:1]:
        notes.append(_merged_note(f"{_address(top + 1, left + 1)}:{_address(bottom, right)}"))
