"""Where the pages are. Names of models and plots need no escaping."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from chartwise_service.infrastructure.http.access import PAGES

MODEL = PAGES + "/models/{name:str}"
VERSION = MODEL + "/versions/{ref:str}"
ASSETS = PAGES + "/assets"
ASSET_FOLDER = Path(__file__).parent / "assets"


@dataclass(frozen=True)
class Links:
    root: str
    """The way from the page at hand to the service's root."""

    def models(self) -> str:
        return self.root + PAGES

    def model(self, name: str) -> str:
        return f"{self.models()}/models/{name}"

    def version(self, name: str, version: int) -> str:
        return f"{self.model(name)}/versions/{version}"

    def calibration(self, name: str, version: int, figure: str = "", **query: object) -> str:
        given = {key: value for key, value in query.items() if value}
        path = f"{self.model(name)}/calibration/{figure}".removesuffix("/")
        return f"{path}?{urlencode({'version': version} | given)}"

    def asset(self, name: str) -> str:
        """The address changes with the content, so browsers may keep it."""
        return f"{self.root}{ASSETS}/{name}?{_checksum(name):08x}"


@cache
def _checksum(name: str) -> int:
    return zlib.crc32((ASSET_FOLDER / name).read_bytes())
