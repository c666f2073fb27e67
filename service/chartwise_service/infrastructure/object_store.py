"""The object store, in a local folder or on S3. An object is written once, and never changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from chartwise import InvalidInput
from chartwise_service.infrastructure.circuit_breaker import CircuitBreaker
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.private_files import make_private_folder
from chartwise_service.infrastructure.settings import Settings

_BULK_BYTES = 4 * 2**20


class ObjectStore:
    def __init__(self, settings: Settings) -> None:
        url, self._breaker = settings.artifacts_url, CircuitBreaker()
        self._folder: Path | None = None
        self._store: LocalStore | S3Store
        self._bulk_store: LocalStore | S3Store
        if url is None:
            self._folder = settings.data_path / "objects"
            make_private_folder(self._folder)
            self._store = self._bulk_store = LocalStore(self._folder)
        elif url.startswith("s3://") and "@" not in url:
            with _reporting_outages():
                self._store = _s3(url, seconds=10)
                self._bulk_store = _s3(url, seconds=300)
        else:
            raise InvalidInput(
                "The artifacts URL must have the form s3://bucket/prefix. "
                "Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )

    def put(self, key: str, data: bytes) -> None:
        """Store an object durably, under a key that nobody else can have chosen."""
        with _reporting_outages(), self._breaker.attempt():
            self._store_for(len(data)).put(key, data, use_multipart=False)
            self._flush(key)

    def claim(self, key: str) -> bool:
        """Create an empty object. Of all who ever try one key, at most one succeeds."""
        with _reporting_outages(), self._breaker.attempt():
            try:
                self._store.put(key, b"", mode="create")
            except AlreadyExistsError:
                return False
            self._flush(key)
        return True

    def get(self, key: str) -> bytes | None:
        with _reporting_outages(), self._breaker.attempt():
            try:
                store = self._store_for(self._store.head(key)["size"])
                return bytes(store.get(key).bytes())
            except FileNotFoundError:
                return None

    def delete(self, key: str) -> None:
        with _reporting_outages(), self._breaker.attempt(), suppress(FileNotFoundError):
            if self._folder is not None:
                # A writer that was killed leaves its part under this name, which obstore hides.
                for part in self._folder.glob(f"{key}#*"):
                    part.unlink()
            self._store.delete(key)

    def keys(self, folder: str) -> list[str]:
        with _reporting_outages(), self._breaker.attempt():
            return [item["path"] for item in self._store.list(folder).collect()]

    def _store_for(self, size: int) -> LocalStore | S3Store:
        """One time limit cannot both notice an outage soon and let a large object through."""
        return self._bulk_store if size > _BULK_BYTES else self._store

    def _flush(self, key: str) -> None:
        """obstore does not sync local files, nor the folders that name them."""
        if self._folder is None:
            return
        file = self._folder / key
        # The private folder has guarded it so far. This goes with it when it is copied.
        file.chmod(0o600)
        for path in (file, *file.parents[: key.count("/") + 2]):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _s3(url: str, seconds: float) -> S3Store:
    # Once it is given any option of its client, obstore reads none from the environment.
    options: Any = {"timeout": timedelta(seconds=seconds)}
    for name in ("allow_http", "proxy_url", "proxy_ca_certificate", "proxy_excludes", "timeout"):
        if value := os.environ.get(f"AWS_{name.upper()}"):
            options[name] = value
    return S3Store.from_url(
        url,
        client_options=options,
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
    )


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise Unavailable(
            "The artifact store cannot be reached or written to; try again shortly.",
            "store_unavailable",
        ) from error
