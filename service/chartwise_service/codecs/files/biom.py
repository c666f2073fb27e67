"""BIOM tables, as JSON (1.0) or HDF5 (2.0 and 2.1), and the QIIME 2 artifacts that hold one."""

import io
import math
import re
import struct
import zipfile
import zlib
from codecs import BOM_UTF8
from itertools import chain
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from chartwise.errors import InvalidInput, quoted
from chartwise.limits import Limits
from chartwise.numerics.arrays import FloatArray
from chartwise_service.codecs.bodies import check_file_shape, check_unpacked
from chartwise_service.codecs.errors import UnsupportedMediaType
from chartwise_service.codecs.files.containers import (
    HDF5_MAGIC,
    artifact_folder,
    open_member,
    reading,
)

_MAX_METADATA_BYTES = 1 << 16
_TAXONOMY_KEYS = ("taxonomy", "Taxonomy", "Taxon", "ConsensusLineage", "Consensus Lineage")
_SEMANTIC_TYPE = re.compile(r"^type:[ \t'\"]*(.*?)[ \t'\"\r]{0,8}$", re.MULTILINE)
_DEFLATE, _SHUFFLE, _FLETCHER32 = 1, 2, 3
# How HDF5 stores a string of variable length: its size, and where in a heap it is.
_STRING_REFERENCE = np.dtype([("size", "<u4"), ("place", "V12")])
_HEAP_HEADER = struct.Struct("<H6xQ")


class FeatureTable(NamedTuple):
    values: FloatArray
    """Samples by features."""
    sample_ids: list[str]
    feature_ids: list[str]
    lineages: list[str] | None
    """Each feature's taxonomy, or "" if it has none. None if no feature has one."""


class _Entry(msgspec.Struct):
    id: str | int
    metadata: Any = None


class _JsonTable(msgspec.Struct):
    rows: list[_Entry]
    columns: list[_Entry]
    shape: tuple[int, int]
    data: msgspec.Raw
    matrix_type: Literal["sparse", "dense"] = "sparse"


def read_biom(data: bytes, limits: Limits) -> FeatureTable:
    with reading("The BIOM table"):
        return (_read_hdf5 if data.startswith(HDF5_MAGIC) else _read_json)(data, limits)


def read_qza(data: bytes, limits: Limits) -> FeatureTable:
    with reading("The QIIME 2 artifact"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (folder := artifact_folder(archive.namelist())) is None:
            raise ValueError("it has no metadata.yaml")
        with open_member(archive, f"{folder}/metadata.yaml")[0] as member:
            found = _SEMANTIC_TYPE.search(member.read(_MAX_METADATA_BYTES).decode())
        if found is None:
            raise ValueError("its metadata.yaml states no type")
        if not found[1].startswith("FeatureTable["):
            raise UnsupportedMediaType(
                f"The QIIME 2 file has the type {quoted([found[1]])}; "
                "send a feature table, such as FeatureTable[Frequency]."
            )
        member, size = open_member(archive, f"{folder}/data/feature-table.biom")
        with member:
            check_unpacked(size, limits)
            table = member.read(size)
    return read_biom(table, limits)


def _check_shape(n_samples: int, n_features: int, limits: Limits) -> None:
    check_file_shape("The BIOM table", n_samples, n_features, limits)
    if not n_samples or not n_features:
        raise InvalidInput(
            f"The BIOM table has {n_samples:,} samples and {n_features:,} features; "
            "it needs at least one of each.",
            "empty_table",
        )


def _dense(values: Any, samples: Any, features: Any, shape: tuple[int, int]) -> FloatArray:
    """Entries for the same cell add up, as they do in biom-format."""
    if not len(values) == len(samples) == len(features):
        raise ValueError("its values and indices differ in number")
    for indices, size in zip((samples, features), shape, strict=True):
        if len(indices) and not 0 <= indices.min() <= indices.max() < size:
            raise ValueError("an index of its sparse matrix is out of range")
    cells = samples * shape[1] + features.astype(np.intp)
    with np.errstate(invalid="ignore"):
        sums = np.bincount(cells, values.astype(np.float64, copy=False), math.prod(shape))
    return sums.astype(np.float64, copy=False).reshape(shape)


def _lineages(taxonomies: list[Any], n_features: int) -> list[str] | None:
    """Each taxonomy is a list of ranks, one text, or None."""
    if len(taxonomies) != n_features:
        raise ValueError("its taxonomy does not match its features")
    lineages = []
    for taxonomy in taxonomies:
        ranks = taxonomy if isinstance(taxonomy, list) else [taxonomy]
        # HDF5 pads short lineages. An empty rank before the end keeps its place.
        joined = ";".join([rank if isinstance(rank, str) else "" for rank in ranks])
        lineages.append("; ".join(map(str.strip, joined.split(";"))).rstrip("; "))
    return lineages if any(lineages) else None


def _taxonomy(metadata: Any) -> Any:
    if not isinstance(metadata, dict):
        return None
    return next((metadata[key] for key in _TAXONOMY_KEYS if key in metadata), None)


def _read_json(data: bytes, limits: Limits) -> FeatureTable:
    table = msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_JsonTable)
    shape = len(table.columns), len(table.rows)
    _check_shape(*shape, limits)
    if table.shape != shape[::-1]:
        raise ValueError(f"its shape is {table.shape}, but its ids make {shape[::-1]}")
    if table.matrix_type == "dense":
        rows = msgspec.json.decode(table.data, type=list[list[float | None]])
        if len(rows) != shape[1] or any(len(row) != shape[0] for row in rows):
            raise ValueError(f"its data do not have the shape {table.shape}")
        values = np.array(rows, np.float64).T.copy()
    else:
        # Without strictness, an index may be written as 3.0.
        kind = list[tuple[int, int, float | None]]
        entries = msgspec.json.decode(table.data, type=kind, strict=False)
        flat = np.fromiter(chain.from_iterable(entries), np.float64, 3 * len(entries))
        with np.errstate(invalid="ignore"):
            values = _dense(flat[2::3], flat[1::3].astype(np.intp), flat[::3], shape)
    return FeatureTable(
        values,
        [str(column.id) for column in table.columns],
        [str(row.id) for row in table.rows],
        _lineages([_taxonomy(row.metadata) for row in table.rows], shape[1]),
    )


def _read_hdf5(data: bytes, limits: Limits) -> FeatureTable:
    import h5py

    with h5py.File(_CheckedHeaps(data), "r") as root:
        file = _Hdf5(root, data, limits)
        samples, features = file.dataset("sample/ids"), file.dataset("observation/ids")
        shape = len(samples), len(features)
        _check_shape(*shape, limits)
        if samples.ndim != 1 or features.ndim != 1:
            raise ValueError("its ids are not lists")
        values, indices, starts = (
            file.numbers(f"sample/matrix/{name}", kinds)
            for name, kinds in (("data", "fiu"), ("indices", "iu"), ("indptr", "iu"))
        )
        counts = np.diff(starts.astype(np.intp))
        spans_values = len(counts) == shape[0] and (starts[0], starts[-1]) == (0, len(values))
        if not spans_values or starts.max() > len(values) or starts.min() < 0 or counts.min() < 0:
            raise ValueError("the indptr of its sparse matrix does not match its values")
        return FeatureTable(
            _dense(values, np.repeat(np.arange(shape[0]), counts), indices, shape),
            file.texts(samples),
            file.texts(features),
            _hdf5_lineages(file, shape[1]),
        )


def _hdf5_lineages(file: "_Hdf5", n_features: int) -> list[str] | None:
    import h5py

    metadata = file.find("observation/metadata")
    if isinstance(metadata, h5py.Dataset):
        # BIOM 2.0 has the metadata of all features in one JSON text.
        entries = msgspec.json.decode(file.texts(metadata)[0], type=list[Any] | None)
        return _lineages(list(map(_taxonomy, entries)), n_features) if entries else None
    for key in _TAXONOMY_KEYS:
        if isinstance(taxonomy := file.find(f"observation/metadata/{key}"), h5py.Dataset):
            return _lineages(file.texts(taxonomy), n_features)
    return None


class _CheckedHeaps(io.BytesIO):
    """A file that checks each heap of strings as libhdf5 fetches it.

    libhdf5 loops for ever on a heap with an entry of no size.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._data = data

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        if self._data.startswith(b"GCOL\x01", start):
            at, end = start + 16, start + _HEAP_HEADER.unpack_from(self._data, start)[1]
            while at + 16 <= end:
                index, size = _HEAP_HEADER.unpack_from(self._data, at)
                # Entry 0 is the free space, whose size includes its header.
                step = 16 + size + -size % 8 if index else size
                if not 16 <= step <= end - at:
                    raise ValueError("a heap of its strings is damaged")
                at += step
        return super().readinto(buffer)


class _Hdf5:
    """Reads only what is inside the file, and no more of it than the limits allow."""

    def __init__(self, root: Any, data: bytes, limits: Limits) -> None:
        if root.id.get_create_plist().get_sizes() != (8, 8):
            raise ValueError("its addresses are not of 64 bits")
        self._root, self._data, self._limits, self._size = root, data, limits, 0

    def find(self, path: str) -> Any:
        import h5py

        node = self._root
        for name in path.split("/"):
            if not isinstance(node, h5py.Group) or not node.id.links.exists(name.encode()):
                return None
            # A soft link may lead through an external one.
            if node.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
                raise ValueError(f"{path} is a link, and links are not followed")
            node = node[name]
        if isinstance(node, h5py.Dataset) and (node.is_virtual or node.external):
            raise ValueError(f"{path} is stored in other files, which are not read")
        return node

    def dataset(self, path: str) -> Any:
        import h5py

        if not isinstance(node := self.find(path), h5py.Dataset):
            raise ValueError(f"it has no dataset {path}")
        return node

    def numbers(self, path: str, kinds: str) -> Any:
        dataset = self.dataset(path)
        if dataset.ndim != 1 or (dataset.size and dataset.dtype.kind not in kinds):
            raise ValueError(f"{path} has the wrong type or shape")
        return self._stored(dataset, dataset.dtype) if dataset.size else np.empty(0, np.intp)

    def texts(self, dataset: Any) -> list[Any]:
        """Strings, in lists nested as the dataset is."""
        import h5py

        if (about := h5py.check_string_dtype(dataset.dtype)) is None:
            raise ValueError(f"{dataset.name} is not text")
        # Each string becomes an object, however short it is.
        self._count(64 * dataset.size)
        if about.length is not None:
            cells = self._stored(dataset, dataset.dtype)
        elif dataset.id.get_create_plist().get_layout() == h5py.h5d.COMPACT:
            cells = np.empty(dataset.shape, object)
            for at in np.ndindex(dataset.shape):
                cells[at] = dataset[at]
                self._count(len(cells[at]))
        else:
            # libhdf5 allocates whatever a reference states, and many may share one string.
            self._count(int(self._stored(dataset, _STRING_REFERENCE)["size"].sum(dtype=np.uint64)))
            cells = dataset[...]
        texts = np.array([cell.decode() for cell in cells.flat], object)
        return list(texts.reshape(cells.shape or 1).tolist())

    def _count(self, size: int) -> None:
        self._size += size
        check_unpacked(self._size, self._limits)

    def _stored(self, dataset: Any, dtype: np.dtype[Any]) -> Any:
        """The elements as the file has them. libhdf5 would inflate a chunk without bound."""
        shape, chunk_shape = dataset.shape, dataset.chunks
        if chunk_shape is None:
            self._count(math.prod(shape) * dtype.itemsize)
            if (offset := dataset.id.get_offset()) is not None:
                return np.frombuffer(self._data, dtype, math.prod(shape), offset).reshape(shape)
            return np.zeros(shape, dtype) if dtype == _STRING_REFERENCE else dataset[...]
        size = math.prod(chunk_shape) * dtype.itemsize
        n_chunks = math.prod(-(-n // step) for n, step in zip(shape, chunk_shape, strict=True))
        self._count(n_chunks * size)
        settings = dataset.id.get_create_plist()
        filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
        if len({_DEFLATE, _SHUFFLE, _FLETCHER32} & set(filters)) < len(filters):
            raise ValueError(f"{dataset.name} is compressed by another method than gzip")
        cells, seen = np.zeros(shape, dtype), set[tuple[int, ...]]()

        def place(chunk: Any) -> None:
            corner = chunk.chunk_offset
            if corner in seen or len(seen) == n_chunks:
                raise ValueError(f"the chunks of {dataset.name} overlap")
            seen.add(corner)
            raw = self._data[chunk.byte_offset : chunk.byte_offset + chunk.size]
            applied = [code for at, code in enumerate(filters) if not chunk.filter_mask >> at & 1]
            block = np.frombuffer(_unfiltered(raw, applied, size, dtype.itemsize), dtype)
            target = cells[tuple(map(slice, corner, np.add(corner, chunk_shape)))]
            target[...] = block.reshape(chunk_shape)[tuple(map(slice, target.shape))]

        dataset.id.chunk_iter(place)
        # A chunk that was never written stands for the fill value.
        if len(seen) < n_chunks and dtype.kind in "fiu" and dataset.fillvalue:
            raise ValueError(f"{dataset.name} is incomplete")
        return cells


def _unfiltered(raw: bytes, filters: list[int], size: int, itemsize: int) -> bytes:
    for code in reversed(filters):
        if code == _FLETCHER32:
            raw = raw[:-4]
        elif code == _SHUFFLE:
            raw = np.frombuffer(raw, np.uint8).reshape(itemsize, -1).T.tobytes()
        else:
            inflater = zlib.decompressobj()
            raw = inflater.decompress(raw, size + 8)
            if not inflater.eof:
                raise ValueError("a chunk does not unpack to its stated size")
    return raw
