import csv
import io
import struct
import zipfile
from contextlib import suppress
from datetime import date, datetime, time

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from chartwise.errors import ChartwiseError, InvalidInput, LimitExceeded
from chartwise.limits import DEFAULT_LIMITS, Limits
from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType
from chartwise_service.codecs.files.containers import container_format
from chartwise_service.codecs.files.excel import read_workbook
from tests.shared import shared_file

SHEET = "xl/worksheets/sheet1.xml"
TABLE = [["a", "b"], [1, 2.5], ["x", (date(2024, 2, 29), "yyyy-mm-dd")]]


def cells_of(rows):
    """A cell is a value, or a value and its number format."""
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            yield row, column, *(cell if isinstance(cell, tuple) else (cell, "General"))


def xlsx(hidden=(), is_1904=False, edit=id, **sheets):
    options = {"in_memory": True, "date_1904": is_1904}
    with xlsxwriter.Workbook(file := io.BytesIO(), options) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, column, value, code in cells_of(rows):
                sheet.write(row, column, value, book.add_format({"num_format": code}))
            if name in hidden:
                sheet.hide()
            edit(sheet)
    return file.getvalue()


def xls(hidden=(), is_1904=False, edit=id, **sheets):
    book = xlwt.Workbook()
    book.dates_1904 = is_1904
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        sheet.visibility = int(name in hidden)
        for row, column, value, code in cells_of(rows):
            sheet.write(row, column, value, xlwt.easyxf(num_format_str=code))
        edit(sheet)
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(data, part, change, method=zipfile.ZIP_DEFLATED):
    source = zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name in source.namelist():
            archive.writestr(name, (change if name == part else bytes)(source.read(name)))
    return file.getvalue()


def replaced(data, old, new, part=SHEET):
    assert old in zipfile.ZipFile(io.BytesIO(data)).read(part)
    return edited(data, part, lambda xml: xml.replace(old, new))


def read(data, sheet=None, limits=DEFAULT_LIMITS):
    assert container_format(data) == "excel"
    text, notes = read_workbook(data, sheet, limits)
    return list(csv.reader(io.StringIO(text.decode(), newline=""))), notes


both = pytest.mark.parametrize("write", [xlsx, xls])


@both
@pytest.mark.parametrize("is_1904", [False, True])
def test_values(write, is_1904):
    cases = [
        (3.0, "3"),
        ((1 / 3, "0.00"), "0.3333333333333333"),
        (-1.5e-30, "-1.5e-30"),
        ((0.25, "0%"), "0.25"),
        ((501, "00000"), "00501"),
        ((1.5, "00000"), "1.5"),
        ((7, '0 "days"'), "7"),
        (True, "TRUE"),
        (False, "FALSE"),
        ((date(2024, 2, 29), "dd/mm/yy"), "2024-02-29"),
        ((datetime(2024, 2, 29, 13, 5, 9), "d-mmm"), "2024-02-29T13:05:09"),
        ((time(13, 5), "h:mm"), "13:05:00"),
        ((1.5, "[h]:mm"), "PT129600S"),
        ((1e9, "dd/mm/yy"), "1000000000"),
        ('é, "b"\r\nc', 'é, "b"\r\nc'),
        ("_x0041_", "_x0041_"),
        ("007", "007"),
    ]
    values, texts = zip(*cases, strict=True)
    assert read(write(is_1904=is_1904, s=[values])) == ([list(texts)], [])


@both
def test_rows_keep_their_places(write):
    rows, notes = read(write(s=[[], [None, "Title"], [], [None, "a", None, "b"], [None] * 9]))
    assert rows == [["", "", ""], ["Title", "", ""], ["", "", ""], ["a", "", "b"]]
    assert notes == ["The empty columns before column B were left out."]
    assert read(write(s=[["a"], [], [1]]))[0] == [["a"], [""], ["1"]]


@both
def test_choice_of_sheet(write):
    rows, notes = read(write(empty=[[None]], data=[[1]], codes=[[2]], hidden=["codes"]))
    assert (rows, notes) == ([["1"]], ["Hidden sheets were left out: 'codes'."])
    data = write(One=[[1]], Two=[[2]], empty=[])
    assert read(data, "TWO") == ([["2"]], [])
    for name, message in (
        (None, "sheets 'One', 'Two'; choose one with the option sheet"),
        ("three", "sheet is 'three', but the workbook has 'One', 'Two', 'empty'"),
        ("empty", "'empty' is empty"),
    ):
        with pytest.raises(InvalidInput, match=message):
            read(data, name)
    with pytest.raises(InvalidInput, match="no sheet with data"):
        read(write(s=[]))
    with pytest.raises(InvalidInput, match="hidden sheets 'b'"):
        read(write(a=[], b=[[1]], hidden=["b"]))


def test_merged_cells_are_noted():
    for data in (
        xlsx(s=[], edit=lambda sheet: sheet.merge_range("A1:B2", "a")),
        xls(s=[], edit=lambda sheet: sheet.write_merge(0, 1, 0, 1, "a")),
    ):
        assert "A1:B2" in read(data)[1][0]


def test_formulas_give_their_saved_values():
    def edit(sheet):
        for column, value in enumerate([0, 2.5, "text", True, "#N/A", "#DIV/0!", "gone"]):
            sheet.write_formula(0, column, "=X1", None, value)

    data = replaced(xlsx(s=[], edit=edit), b"gone", b"")
    assert read(data)[0] == [["0", "2.5", "text", "TRUE", "#N/A", "#DIV/0!"]]


def test_formulas_without_saved_values_are_refused():
    book = openpyxl.Workbook()
    book.active.append(["a", 1])
    book.active.append(["b", "=B1+1"])
    book.save(file := io.BytesIO())
    zeros = xlsx(s=[["a", 1], ["b", "=B1+1"]])
    for data in (file.getvalue(), zeros):
        with pytest.raises(InvalidInput, match="cell B2 has no saved value"):
            read(data)
    calculated = replaced(zeros, b' fullCalcOnLoad="1"', b"", "xl/workbook.xml")
    assert read(calculated)[0][1] == ["b", "0"]


def test_errors_and_empty_formulas_in_xls():
    data = xls(s=[[1, xlwt.Formula("A1")]], edit=lambda s: s.row(0).set_cell_error(2, "#DIV/0!"))
    rows, notes = read(data)
    assert rows == [["1", "", "#DIV/0!"]]
    assert "such as B1" in notes[0]


@pytest.mark.parametrize("dimension", [b"A1", b"A1:XFD1048576", b"nonsense"])
def test_the_declared_dimension_is_ignored(dimension):
    data = xlsx(s=TABLE)
    assert read(replaced(data, b"A1:B3", dimension)) == read(data)


def test_a_far_cell():
    with pytest.raises(LimitExceeded, match="reaches XFD1048576"):
        read(xlsx(s=TABLE, edit=lambda sheet: sheet.write("XFD1048576", 1)))
    styled = b'<row r="1048576"><c r="XFD1048576" s="1"/></row></sheetData>'
    assert len(read(replaced(xlsx(s=TABLE), b"</sheetData>", styled))[0]) == 3


@both
def test_limits(write):
    data = write(s=[range(6)] * 4)
    assert read(data, limits=Limits(rows=3, columns=2, cells=6))
    for limits in (Limits(rows=2), Limits(columns=1), Limits(cells=5)):
        with pytest.raises(LimitExceeded):
            read(data, limits=limits)
    with pytest.raises(LimitExceeded, match="unpacks"):
        read(write(s=[["a" * 30_000] * 10]), limits=Limits(artifact_bytes=100_000))


def test_parts_are_bounded():
    data = xlsx(s=TABLE)
    with pytest.raises(LimitExceeded, match="unpacks"):
        read(
            edited(data, SHEET, lambda xml: xml + b" " * 10**6), limits=Limits(artifact_bytes=10**6)
        )
    with pytest.raises(LimitExceeded, match="styles"):
        read(edited(data, "xl/styles.xml", lambda xml: xml + b" " * 2**25))
    with pytest.raises(Undecodable, match="not plain XML"):
        read(replaced(data, b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet'))
    with pytest.raises(Undecodable, match="deflate"):
        read(edited(data, SHEET, bytes, zipfile.ZIP_BZIP2))


def renamed_stream(name):
    data = bytearray(xls(s=TABLE))
    at, encoded = data.index("Workbook".encode("utf-16-le")), f"{name}\0".encode("utf-16-le")
    data[at : at + 66] = struct.pack("<64sH", encoded, len(encoded))
    return bytes(data)


def test_passwords():
    # The record after the first becomes FILEPASS.
    old = xls(s=TABLE).replace(b"\xe1\0\x02\0\xb0\x04", b"\x2f\0\x02\0\0\0", 1)
    for data in (renamed_stream("EncryptedPackage"), old):
        with pytest.raises(Undecodable, match="password"):
            read(data)


def test_a_circular_chain_of_sectors():
    data = bytearray(xls(s=TABLE))
    # The workbook becomes a short stream, and its first sector, zeroed, their table.
    entry = data.index("Workbook".encode("utf-16-le"))
    data[512:1024] = bytes(512)
    struct.pack_into("<ii", data, entry - 128 + 116, 1, 512)
    struct.pack_into("<ii", data, entry + 116, 0, 100)
    struct.pack_into("<ii", data, 60, 0, 1)
    struct.pack_into("<i", data, data.index(struct.pack("<3i", 1, 2, 3)), -2)
    with pytest.raises(Undecodable, match="chain of sectors"):
        read(bytes(data))


def test_other_office_files():
    with pytest.raises(UnsupportedMediaType, match="not a workbook"):
        read(renamed_stream("WordDocument"))
    old = b"schemas.openxmlformats.org/spreadsheetml/2006"
    with pytest.raises(UnsupportedMediaType, match="Strict"):
        read(replaced(xlsx(s=TABLE), old, b"purl.oclc.org/ooxml/spreadsheetml", "xl/workbook.xml"))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["xls", "zip", SHEET, "xl/workbook.xml", "xl/styles.xml"]),
    st.randoms(use_true_random=True),
)
def test_damaged_files(part, random):
    def damaged(data):
        data = bytearray(data)
        for _ in range(random.randint(1, 3)):
            data[random.randrange(len(data))] = random.choice(b"\0\xff0129AZ-")
        return bytes(data)

    data = (xls if part == "xls" else xlsx)(s=TABLE)
    data = edited(data, part, damaged) if "/" in part else damaged(data)
    with suppress(ChartwiseError):
        read_workbook(data, None, DEFAULT_LIMITS)[0].decode()


def test_public_workbook():
    path = shared_file("data/formats/datasets.xlsx")
    with pytest.raises(InvalidInput, match="quakes"):
        read(path.read_bytes())
    for name, expected in pd.read_excel(path, sheet_name=None).items():
        text, _ = read_workbook(path.read_bytes(), name, DEFAULT_LIMITS)
        found = pd.read_csv(io.BytesIO(text))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-14)
        assert name != "quakes" or found.shape == (1000, 5)
