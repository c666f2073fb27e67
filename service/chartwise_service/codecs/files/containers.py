"""Tell workbooks, BIOM tables and QIIME 2 artifacts by content, and name what is not read."""

import io
import re
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from chartwise.errors import ChartwiseError
from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
OLE_MAGIC = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
"""Starts an .xls file, and any workbook that has a password."""

_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
CONTAINER_MAGICS = (HDF5_MAGIC, OLE_MAGIC, *_ZIP_MAGICS)
_START_BYTES = 512
_EXPORT = "export the table as CSV or Parquet"
_UNPACK = "unpack it, and send the table as it is or with gzip"
_RESAVE = "save it as .xlsx or CSV"
_FROM_NETCDF = f"{_EXPORT}, as with xarray's to_dataframe()"
# A header may well start with CDF, BZh or RDX2, so each pattern goes on to what no header has.
_OTHER_FORMATS = [
    (re.compile(pattern, re.DOTALL), name, remedy)
    for pattern, name, remedy in (
        (rb"CDF[\x01\x02\x05]", "netCDF", _FROM_NETCDF),
        (rb"(RD[XB][23]\n)?[XB]\n\0\0\0[\x02\x03]", "R data (.rds or .RData)", _EXPORT),
        (rb"\$FL[23]@\(#\)", "SPSS data", _EXPORT),
        (rb"<stata_dta><header>|[\x6e-\x73][\x01\x02]\x01\0", "Stata data", _EXPORT),
        (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "SAS data", _EXPORT),
        (rb"MATLAB \d\.\d MAT-file", "MATLAB data", _EXPORT),
        (rb"\x80[\x02\x03][\](}c]|\x80[\x04\x05]\x95", "a Python pickle", _EXPORT),
        (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
        (rb"%PDF-\d\.\d", "a PDF document", "send the table itself, as CSV or .xlsx"),
        (rb"\x89PNG\r\n|\xff\xd8\xff", "an image", "send the table itself, as CSV or .xlsx"),
        (rb"BZh[1-9]1AY&SY", "compressed with bzip2", _UNPACK),
        (rb"\xfd7zXZ\0", "compressed with xz", _UNPACK),
        (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
        (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
        (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
        (rb".{257}ustar(\0|  \0)", "a tar archive", _UNPACK),
    )
]
# A bracket alone is not enough: [Na] and {id} are names of columns.
_JSON_START = re.compile(rb'\[?\{("[^"]*":|\}\]?$)|\[\[+("|null|-?\d[\d.eE+-]*[,\]])')
_ARTIFACT_METADATA = re.compile(r"[0-9a-f-]{36}/metadata\.yaml")


class _BiomKeys(msgspec.Struct):
    rows: msgspec.Raw
    columns: msgspec.Raw
    data: msgspec.Raw
    shape: msgspec.Raw


def container_format(data: bytes) -> Literal["excel", "biom", "qza"] | None:
    """None for any other table. A known format that is not read is refused by name."""
    if data.startswith(OLE_MAGIC):
        return "excel"
    if data.startswith(_ZIP_MAGICS):
        return _zip_format(data)
    if data.startswith(HDF5_MAGIC):
        # HDF5 stores the names of groups and attributes as plain text.
        if b"observation" in data and (b"format-url" in data or b"generated-by" in data):
            return "biom"
        if b"_NCProperties" in data or b"_Netcdf4" in data:
            raise _unsupported("netCDF-4", _FROM_NETCDF)
        raise _unsupported("HDF5, but not a BIOM table", _EXPORT)
    start = data[:_START_BYTES]
    for signature, name, remedy in _OTHER_FORMATS:
        if signature.match(start):
            raise _unsupported(name, remedy)
    if _JSON_START.match(start.translate(None, b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")):
        if is_biom_json(data):
            return "biom"
        raise _unsupported(
            "JSON, but not a BIOM table", f"send a request as the body itself, or {_EXPORT}"
        )
    return None


def is_biom_json(data: bytes) -> bool:
    """Whether JSON is a BIOM 1.0 table, whole or damaged."""
    try:
        msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_BiomKeys)
    except msgspec.ValidationError:
        return False
    except (ValueError, msgspec.DecodeError, RecursionError):
        return b'"format_url"' in data or b'"matrix_element_type"' in data
    return True


def _zip_format(data: bytes) -> Literal["excel", "qza"]:
    with reading("The workbook or zip archive"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
    if "xl/workbook.bin" in names:
        raise _unsupported("a binary workbook (.xlsb)", _RESAVE)
    if "[Content_Types].xml" in names:
        if any(name.startswith("xl/") for name in names):
            return "excel"
        raise _unsupported("an Office document, but not a workbook", _EXPORT)
    if artifact_folder(names):
        return "qza"
    if "mimetype" in names and "content.xml" in names:
        raise _unsupported("an OpenDocument file, such as .ods", _RESAVE)
    if names and all(name.endswith(".npy") for name in names):
        raise _unsupported("a NumPy archive (.npz)", "send one array as .npy")
    raise _unsupported("a zip archive", _UNPACK)


def artifact_folder(names: list[str]) -> str | None:
    """The folder, named by a UUID, that holds all of a QIIME 2 archive."""
    return next((name[:36] for name in names if _ARTIFACT_METADATA.fullmatch(name)), None)


def _unsupported(name: str, remedy: str) -> UnsupportedMediaType:
    return UnsupportedMediaType(f"The file is {name}; {remedy}.")


def open_member(archive: zipfile.ZipFile, name: str) -> tuple[zipfile.ZipExtFile, int]:
    """A member and its stated size. Pass a size to `read`, and no more than that is unpacked."""
    info = archive.getinfo(name)
    # zipfile puts no bound on what the other methods unpack at once.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed by another method than deflate")
    member = archive.open(name)
    assert isinstance(member, zipfile.ZipExtFile)
    return member, info.file_size


@contextmanager
def reading(subject: str) -> Iterator[None]:
    """The libraries of these formats raise errors of every type on damaged files."""
    try:
        yield
    except (ChartwiseError, ImportError):
        raise
    except Exception as error:
        cause = str(error).rstrip(".") or "it is damaged"
        raise Undecodable(f"{subject} cannot be read: {cause:.200}.") from None
