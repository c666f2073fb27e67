"""What a body holds: JSON members, typed fields and files."""

import io
import zlib
from collections.abc import Iterator
from gzip import GzipFile
from typing import Any, NamedTuple

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from chartwise.errors import InvalidInput, LimitExceeded, quoted
from chartwise.limits import Limits
from chartwise_service.codecs.errors import Undecodable, UnsupportedMediaType
from chartwise_service.codecs.fields import MATRICES, ROLES, by_name, given_twice
from chartwise_service.codecs.json import as_member, members
from chartwise_service.codecs.media import (
    ARROW,
    ARROW_MAGICS,
    FILE_TYPES,
    JSON,
    MULTIPART,
    NPY,
    NPY_MAGIC,
    PARQUET,
    PARQUET_MAGIC,
)
from chartwise_service.codecs.text import as_utf8

_CHUNK_BYTES = 1 << 20
_MAX_PARTS = 64
GZIP_MAGIC = b"\x1f\x8b"
_SIGNATURES: dict[str, bytes | tuple[bytes, ...]] = {
    NPY: NPY_MAGIC,
    PARQUET: PARQUET_MAGIC,
    ARROW: ARROW_MAGICS,
}
# What curl and other clients send when they are told nothing.
_UNDECLARED = ("", "application/x-www-form-urlencoded", "text/plain", "application/octet-stream")
_FILE_ALIASES = (
    "application/csv",
    "application/gzip",
    "application/vnd.apache.arrow.file",
    "application/vnd.ms-excel",  # Windows gives this type to .csv files.
    "application/vnd.ms-excel.sheet.macroenabled.12",
    "application/x-hdf5",
    "application/zip",
    "application/x-gzip",
    "application/x-parquet",
    "text/tsv",
)


class Body(NamedTuple):
    members: dict[str, Any]
    texts: dict[str, str]
    file: bytes | None = None
    metadata: bytes | None = None


def open_body(content_type: str, body: bytes, limits: Limits) -> Body:
    media_type, parameters = parse_options_header(content_type)
    if media_type == MULTIPART:
        return _open_form(body, parameters.get("boundary", ""), limits)
    is_json = media_type == JSON or media_type.endswith("+json")
    if not is_json and media_type not in (*FILE_TYPES, *_FILE_ALIASES, *_UNDECLARED):
        raise UnsupportedMediaType(
            f"Content-Type is {quoted([media_type])}; "
            f"send one of {quoted([JSON, MULTIPART, *FILE_TYPES])}."
        )
    body = unpacked(body, limits)
    if not body and media_type not in FILE_TYPES:
        return Body({}, {})
    if not body.startswith(_SIGNATURES.get(media_type, b"")):
        raise Undecodable(f"The body is not {media_type}, as its Content-Type says.")
    if is_json or (media_type not in FILE_TYPES and _looks_like_json(body)):
        return json_body(body)
    if media_type == "application/x-www-form-urlencoded" and not (b"\n" in body or b"\0" in body):
        raise UnsupportedMediaType(
            f"The body is neither JSON nor a table. Send {JSON}, or a file with its "
            "Content-Type. curl's -d strips line ends, so use --data-binary or -F for a file."
        )
    return Body({}, {}, body)


def json_body(body: bytes) -> Body:
    found = members(body if body[:1] == b"{" else as_utf8(body))
    # A BIOM table is JSON too.
    return Body({}, {}, body) if "rows" in found and "shape" in found else Body(found, {})


def _looks_like_json(body: bytes) -> bool:
    start = body[:256].translate(None, b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    return start.startswith((b"{", b"[[", b"[{"))


def _open_form(body: bytes, boundary: str, limits: Limits) -> Body:
    parts: dict[str, bytes] = {}
    typed = []
    for name, content in _parts(body, boundary):
        if name not in ("file", "metadata", *MATRICES):
            typed.append((name, as_utf8(content).decode()))
        elif name in parts:
            raise given_twice(name)
        else:
            parts[name] = content
    file, metadata = (
        unpacked(parts.pop(name), limits) if name in parts else None
        for name in ("file", "metadata")
    )
    if metadata is not None and file is None:
        raise InvalidInput("metadata describes the samples of a file; send that as the part file.")
    matrices = {name: parts.pop(name) for name in MATRICES if name in parts}
    for name, content in matrices.items():
        if not content[:256].lstrip().startswith(b"["):
            raise InvalidInput(f"The part {name} must be JSON; send a file as the part file.")
    matrix_members = {name: as_member(name, content) for name, content in matrices.items()}
    return Body(matrix_members, by_name(typed), file, metadata)


def _parts(body: bytes, boundary: str) -> Iterator[tuple[str, bytes]]:
    name, chunks = "", list[bytes | bytearray]()
    try:
        with PushMultipartParser(boundary, max_segment_count=_MAX_PARTS) as parser:
            for start in range(0, len(body), _CHUNK_BYTES):
                for event in parser.parse(body[start : start + _CHUNK_BYTES]):
                    if isinstance(event, MultipartSegment):
                        name, chunks = event.name or "", []
                    elif event is None:
                        yield name, b"".join(chunks)
                    else:
                        chunks.append(event)
    except (MultipartError, UnicodeError) as error:
        raise Undecodable(f"The multipart form cannot be read: {error}.") from None


def unpacked(data: bytes, limits: Limits) -> bytes:
    if not data.startswith(GZIP_MAGIC):
        return data
    chunks, size = [], 0
    try:
        with GzipFile(fileobj=io.BytesIO(data)) as file:
            while chunk := file.read(_CHUNK_BYTES):
                size += len(chunk)
                check_unpacked(size, limits)
                chunks.append(chunk)
    except (OSError, EOFError, zlib.error) as error:
        raise Undecodable(f"The gzip file cannot be unpacked: {error}.") from None
    return b"".join(chunks)


def check_file_shape(name: str, n_rows: int, n_columns: int, limits: Limits) -> None:
    """A few of a file's columns have roles, and do not count against the limits. Segments do."""
    limits.check_shape(name, n_rows, max(n_columns - len(ROLES.keys() - {"segment"}), 1))


def check_unpacked(size: int, limits: Limits) -> None:
    if size > limits.artifact_bytes:
        raise LimitExceeded(f"The file unpacks to over {limits.artifact_bytes:,} bytes, the limit.")
