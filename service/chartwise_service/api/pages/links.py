"""Where the pages are. Names of models and plots need no escaping."""

import zlib
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from chartwise_service.api.access import PAGES

MODEL = PAGES + "/models/{name:str}"
VERSION = MODEL + "/versions/{ref:str}"
ASSETS = PAGES + "/assets"
ASSET_FOLDER = Path(__file__).parent / "assets"


def model_url(name: str) -> str:
    return f"{PAGES}/models/{name}"


def version_url(name: str, version: int) -> str:
    return f"{model_url(name)}/versions/{version}"


def calibration_url(name: str, version: int, figure: str = "", **query: object) -> str:
    given = {key: value for key, value in query.items() if value}
    path = f"{model_url(name)}/calibration/{figure}".removesuffix("/")
    return f"{path}?{urlencode({'version': version} | given)}"


@cache
def asset(name: str) -> str:
    """The address changes with the content, so browsers may keep it."""
    return f"{ASSETS}/{name}?{zlib.crc32((ASSET_FOLDER / name).read_bytes()):08x}"
