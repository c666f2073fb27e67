import bz2
import io
import json
import lzma
import pickle
import subprocess
import sys
import tarfile
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io

from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType
from chartwise_service.codecs.files.containers import container_format, is_biom_json
from tests.shared import shared_file

FRAME = pd.DataFrame({"a": [1.0, 2.0]})
BIOM = {"data": [], "shape": [0, 0], "columns": [], "rows": [], "format_url": "biom"}


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "a")
    return file.getvalue()


def hdf5(**attributes):
    with h5py.File(file := io.BytesIO(), "w") as root:
        root["observation"] = [1.0]
        root.attrs.update(attributes)
    return file.getvalue()


def netcdf(version):
    with scipy.io.netcdf_file(file := io.BytesIO(), "w", version=version) as root:
        root.flush()
        return file.getvalue()


OTHERS = [
    ("netCDF;", netcdf(1)),
    ("netCDF;", netcdf(2)),
    ("netCDF;", b"CDF\x05\0\0"),
    ("netCDF-4", hdf5(_NCProperties="version=2")),
    ("HDF5, but", hdf5()),
    ("zip archive", zipped("table.csv")),
    ("zip archive", zipped()),
    (r"\.ods", zipped("mimetype", "content.xml")),
    (r"\.xlsb", zipped("[Content_Types].xml", "xl/workbook.bin")),
    ("Office document", zipped("[Content_Types].xml", "word/document.xml")),
    (r"\.npz", written(lambda file: np.savez(file, a=[1]))),
    ("JSON", b'\xef\xbb\xbf {\n "X": [[1]]}'),
    ("JSON", b'[{"a": 1}]'),
    ("JSON", b"[[1.5, 2], [3, 4]]"),
    ("JSON", '{"a": 1}'.encode("utf-16")),
    ("R data", b"X\n\0\0\0\x03\0\x04"),
    ("R data", b"RDX3\nX\n\0\0\0\x03"),
    ("SPSS", b"$FL2@(#) IBM SPSS STATISTICS"),
    ("Stata", written(FRAME.to_stata)),
    ("Stata", written(lambda file: FRAME.to_stata(file, version=118))),
    ("SAS", b"HEADER RECORD*******LIBRARY HEADER RECORD"),
    ("MATLAB", written(lambda file: scipy.io.savemat(file, {"a": 1}))),
    *(("pickle", pickle.dumps(FRAME, protocol)) for protocol in (2, 3, 4, 5)),
    ("PDF", b"%PDF-1.7\n"),
    ("bzip2", bz2.compress(b"a\n1\n")),
    ("xz", lzma.compress(b"a\n1\n")),
    ("zstd", pa.compress(b"a\n1\n", "zstd", asbytes=True)),
    ("tar", tarfile.TarInfo("table.csv").tobuf()),
]


@pytest.mark.parametrize(("name", "data"), OTHERS, ids=[name for name, _ in OTHERS])
def test_other_formats_are_named(name, data):
    with pytest.raises(UnsupportedMediaType, match=name):
        container_format(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "name",
    [
        *("CDF", "BZh9", "PK", "X", "RDX2", "MATLAB 5.0", "%PDF", "$FL2", "€", "7z", "r"),
        *("[Na]", "[[x]]", "{id}", "{}", "[1]", "HEADER RECORD"),
    ],
)
def test_headers_are_not_signatures(name, encoding):
    for text in (f"{name}\n1\n", f"{name},b\n1,2\n", f"{name}\tb\r\n1\t2\r\n"):
        assert container_format(text.encode(encoding)) is None


def test_other_tables_pass():
    for write in (FRAME.to_parquet, FRAME.to_feather, lambda file: np.save(file, FRAME), id):
        assert container_format(written(write)) is None


def test_a_cut_zip_archive_is_undecodable():
    with pytest.raises(Undecodable, match="zip archive"):
        container_format(zipped("a")[:-30])


def test_biom_json_is_told_from_requests():
    table = json.dumps(BIOM).encode()
    assert is_biom_json(table) and is_biom_json(table[:-2])
    assert container_format(table) == "biom"
    for body in (
        b'{"X": [[1]], "features": ["format_url"]}',
        b'{"columns": ["a"], "index": [0], "data": [[1]]}',
        b'{"X": ' + b"[" * 100_000,
        b"[]",
        b"\xff",
    ):
        assert not is_biom_json(body)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("datasets.xlsx", "excel"),
        ("rich_hdf5.biom", "biom"),
        ("rich_json.biom", "biom"),
        ("chardonnay.qza", "qza"),
        ("chardonnay.metadata.tsv", None),
    ],
)
def test_public_files(name, expected):
    assert container_format(shared_file(f"data/formats/{name}").read_bytes()) == expected


def test_libraries_wait_for_their_first_file():
    code = (
        "import sys; from chartwise_service.codecs.files import biom, containers, excel;"
        "assert not {'h5py', 'openpyxl', 'xlrd'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
