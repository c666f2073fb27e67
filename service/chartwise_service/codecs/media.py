"""Media types, and the choice of a reply's."""

from functools import lru_cache

from multipart import parse_options_header

from chartwise.errors import quoted
from chartwise_service.codecs.errors import NotAcceptable

JSON = "application/json"
MULTIPART = "multipart/form-data"
CSV = "text/csv"
TSV = "text/tab-separated-values"
PARQUET = "application/vnd.apache.parquet"
ARROW = "application/vnd.apache.arrow.stream"
NPY = "application/x-npy"
EXCEL = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

# How the binary formats start. Arrow has a stream format and a file format.
PARQUET_MAGIC = b"PAR1"
ARROW_MAGICS = (b"\xff\xff\xff\xff", b"ARROW1")
NPY_MAGIC = b"\x93NUMPY"

FILE_TYPES = (CSV, TSV, PARQUET, ARROW, NPY, EXCEL)
REPLY_TYPES = (JSON, CSV, ARROW, NPY)
"""In order of preference."""


def is_parquet(start: bytes) -> bool:
    """A CSV file may start with the gene PAR1, too."""
    return start.startswith(PARQUET_MAGIC) and start[4:5] < b" "


@lru_cache(maxsize=256)
def choose_format(accept: str, offered: tuple[str, ...] = REPLY_TYPES) -> str:
    """The media type of the reply to a request with this Accept header.

    >>> choose_format("application/json;q=0.5, text/*")
    'text/csv'
    """
    if not accept.strip():
        return offered[0]
    ranges: dict[str, tuple[float, int]] = {}
    for position, item in enumerate(accept.split(",")):
        name, parameters = parse_options_header(item)
        try:
            ranges.setdefault(name, (float(parameters.get("q", 1)), -position))
        except ValueError:
            continue

    def rank(media_type: str) -> tuple[float, int, int]:
        names = (media_type, media_type.partition("/")[0] + "/*", "*/*")
        for n_wildcards, name in enumerate(names):
            if name in ranges:
                quality, precedence = ranges[name]
                return quality, -n_wildcards, precedence
        return 0, 0, 0

    best = max(offered, key=rank)
    if not rank(best)[0] > 0:
        raise NotAcceptable(f"Accept is {quoted([accept])}; replies come as {quoted(offered)}.")
    return best
