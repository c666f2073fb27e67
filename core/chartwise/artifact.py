"""The artifact: one zip file with a JSON manifest and `.npy` arrays. Loading it runs no code."""

import hashlib
import io
import zipfile
from typing import IO, Any, get_args

import msgspec
import numpy as np

from chartwise.data.duplicates import RepeatedRows
from chartwise.data.schema import Schema
from chartwise.drift import TrainingBins
from chartwise.errors import InvalidArtifact, LimitExceeded, quoted
from chartwise.kinds.registry import AnyFit
from chartwise.limits import Limits
from chartwise.numerics.arrays import AnyArray, IntArray
from chartwise.preprocessing.encoder import Encoder
from chartwise.recalibration import Recalibration

FORMAT_VERSION = 2
"""Format 1 lacks only fields that have defaults."""
_MANIFEST = "manifest.json"
_CHECKSUM = "manifest.sha256"
# Decoded, JSON can take twenty times its size.
_MAX_MANIFEST_BYTES = 64 * 2**20


class Contents(msgspec.Struct, frozen=True, eq=False):
    """All that a model stores. In the manifest, each array is replaced by its file's name."""

    schema: Schema = msgspec.field(name="columns")
    n_rows: int
    fit: AnyFit
    id_hashes: IntArray | None = None
    group_hashes: IntArray | None = None
    recalibration: Recalibration | None = None
    encoder: Encoder | None = None
    """None if the fit takes the columns as they are, and nothing fills their missing cells."""
    warnings: tuple[str, ...] = ()
    """About the table. The fit has its own."""
    repeated_rows: RepeatedRows | None = None
    bins: TrainingBins | None = None

    def validate(self) -> None:
        self.fit.validate()
        if self.encoder is None and self.schema.count != self.fit.n_features:
            raise ValueError("its columns do not match its model")
        self.schema.validate()
        if self.encoder is not None:
            self.encoder.validate(self.schema, self.fit.n_features, self.fit.accepts_missing)
        elif not self.schema.is_numeric.all():
            raise ValueError("categories and dates need an encoder")
        if self.bins is not None:
            self.bins.validate(self.schema)
        if self.recalibration and not self.fit.label_classes:
            raise ValueError("only a classifier can be recalibrated")


class _Header(msgspec.Struct):
    format_version: int


class _Manifest(_Header):
    model: msgspec.Raw
    checksums: dict[str, str]


def write(contents: Contents, file: IO[bytes]) -> None:
    """Write the same bytes for the same model, so that their digest identifies it."""
    checksums: dict[str, str] = {}
    with zipfile.ZipFile(file, "w") as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"arrays/{len(checksums)}.npy"
            buffer = io.BytesIO()
            np.lib.format.write_array(buffer, np.ascontiguousarray(value), (1, 0), False)
            checksums[name] = _add(archive, name, buffer.getbuffer())
            return name

        model = msgspec.Raw(msgspec.json.encode(contents, enc_hook=store))
        manifest = msgspec.json.encode(_Manifest(FORMAT_VERSION, model, checksums))
        _add(archive, _CHECKSUM, _add(archive, _MANIFEST, manifest).encode())


def read(file: IO[bytes], limits: Limits) -> Contents:
    """Read an artifact, checking every byte and shape before any kernel can see them."""
    try:
        with zipfile.ZipFile(file) as archive:
            contents = _read_archive(archive, limits)
        contents.validate()
    except (InvalidArtifact, LimitExceeded, MemoryError):
        raise
    # zipfile and numpy's parser of headers let a dozen kinds of error through.
    except Exception as error:
        cause = str(error)[:300].rstrip(".")
        raise InvalidArtifact(f"The file is not a whole chartwise artifact: {cause}.") from error
    return contents


def _add(archive: zipfile.ZipFile, name: str, data: bytes | memoryview) -> str:
    # A bare ZipInfo has a fixed date.
    archive.writestr(zipfile.ZipInfo(name), data)
    return hashlib.sha256(data).hexdigest()


def _read_archive(archive: zipfile.ZipFile, limits: Limits) -> Contents:
    size = sum(member.file_size for member in archive.infolist())
    if size > limits.artifact_bytes:
        raise LimitExceeded(
            f"The artifact unpacks to {size:,} bytes; the limit is {limits.artifact_bytes:,}."
        )
    if archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
        raise LimitExceeded(f"The artifact's manifest is over {_MAX_MANIFEST_BYTES:,} bytes.")
    text = _member(archive, _MANIFEST)
    version = msgspec.json.decode(text, type=_Header).format_version
    if not 1 <= version <= FORMAT_VERSION:
        raise InvalidArtifact(
            f"The artifact has format version {version}, but this release reads "
            f"versions 1 to {FORMAT_VERSION}. Upgrade chartwise.",
            "unsupported_format_version",
        )
    _verify(_MANIFEST, text, _member(archive, _CHECKSUM).decode())
    manifest = msgspec.json.decode(text, type=_Manifest)

    def load(annotation: Any, name: Any) -> AnyArray:
        # Each file is read once, or a short manifest could multiply it in memory.
        checksum = manifest.checksums.pop(name)
        data = _member(archive, name)
        _verify(name, data, checksum)
        return _parse_array(name, data, np.dtype(get_args(get_args(annotation)[1])[0]))

    contents = msgspec.json.decode(manifest.model, type=Contents, dec_hook=load)
    given = msgspec.json.decode(text)
    _refuse_unknown_fields(given, manifest, "manifest")
    _refuse_unknown_fields(given["model"], contents, "model")
    return contents


def _refuse_unknown_fields(given: Any, decoded: Any, path: str) -> None:
    """To pass over what a later release added, such as a step of preprocessing, changes answers.

    It is checked here so that no stored struct can forget to ask for it.
    """
    if isinstance(decoded, msgspec.Struct):
        known = dict(zip(decoded.__struct_encode_fields__, decoded.__struct_fields__, strict=True))
        for name, value in given.items():
            if name in known:
                _refuse_unknown_fields(value, getattr(decoded, known[name]), f"{path}.{name}")
            elif name != decoded.__struct_config__.tag_field:
                raise InvalidArtifact(
                    f"The artifact has the field {quoted([f'{path}.{name}'])}, which this release "
                    "does not know. Upgrade chartwise.",
                    "unsupported_format_version",
                )
    elif isinstance(decoded, dict):
        _refuse_unknown_fields(list(given.values()), tuple(decoded.values()), path)
    elif isinstance(decoded, tuple) and decoded and isinstance(decoded[0], msgspec.Struct):
        for value, member in zip(given, decoded, strict=False):
            _refuse_unknown_fields(value, member, path)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is neither stored nor deflated")
    # Asking for the declared size bounds what a false declaration can inflate.
    with archive.open(info) as member:
        return member.read(info.file_size)


def _verify(name: str, data: bytes, checksum: str) -> None:
    if hashlib.sha256(data).hexdigest() != checksum:
        raise ValueError(f"{name} fails its checksum")


def _parse_array(name: str, data: bytes, dtype: np.dtype[Any]) -> AnyArray:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran_order, stored = np.lib.format.read_array_header_1_0(stream)
    if stored != dtype or fortran_order:
        raise ValueError(f"{name} must hold {dtype} in C order")
    cells = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape)
    # The result is a copy, aligned and writable, as the compiled kernels' signatures expect.
    return cells.view(np.uint8) != 0 if dtype == np.bool_ else cells.copy()
