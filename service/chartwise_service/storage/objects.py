"""The object store, in a local folder or on S3. An object is written once, and never changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from chartwise import InvalidInput
from chartwise_service.errors import Unavailable
from chartwise_service.settings import Settings


class Objects:
    def __init__(self, settings: Settings) -> None:
        url = settings.artifacts_url
        self._folder: Path | None = None
        self._store: LocalStore | S3Store
        if url is None:
            settings.data_path.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._folder = settings.data_path / "objects"
            self._store = LocalStore(self._folder, mkdir=True)
        elif url.startswith("s3://") and "@" not in url:
            with _reporting_outages():
                self._store = S3Store.from_url(
                    url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
                )
        else:
            raise InvalidInput(
                "The artifacts URL must have the form s3://bucket/prefix. "
                "Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )

    def put(self, key: str, data: bytes) -> None:
        """Store an object durably, under a key that nobody else can have chosen."""
        with _reporting_outages():
            self._store.put(key, data, use_multipart=False)
            self._flush(key)

    def claim(self, key: str) -> bool:
        """Create an empty object. Of all who ever try one key, at most one succeeds."""
        with _reporting_outages():
            try:
                self._store.put(key, b"", mode="create")
            except AlreadyExistsError:
                return False
            self._flush(key)
        return True

    def get(self, key: str) -> bytes | None:
        with _reporting_outages():
            try:
                return bytes(self._store.get(key).bytes())
            except FileNotFoundError:
                return None

    def delete(self, key: str) -> None:
        with _reporting_outages(), suppress(FileNotFoundError):
            if self._folder is not None:
                # A writer that was killed leaves its part under this name, which obstore hides.
                for part in self._folder.glob(f"{key}#*"):
                    part.unlink()
            self._store.delete(key)

    def keys(self, folder: str) -> list[str]:
        with _reporting_outages():
            return [item["path"] for item in self._store.list(folder).collect()]

    def _flush(self, key: str) -> None:
        """obstore does not sync local files, nor the folders that name them."""
        if self._folder is None:
            return
        file = self._folder / key
        for path in (file, *file.parents[: key.count("/") + 2]):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise Unavailable(
            "The artifact store cannot be reached or written to; try again shortly.",
            "store_unavailable",
        ) from error
