"""Delivering the outbox to `alert_webhook_url`.

The URL is often a secret, and the HTTP client's errors may quote it. Only their types are logged.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import httpx

from chartwise import InvalidInput
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.lifecycle import periodically
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.outbox import Message, Outbox
from chartwise_service.infrastructure.settings import Settings

_POLL_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 300
# Beyond an attempt's deadline, a claim must outlast a wait for the database.
_CLAIM_MARGIN_SECONDS = 15
# Replicas differ while the setting is rolled out, so one without it leaves messages for a while.
_UNCLAIMED_SECONDS = 3600
_SWEEP_SECONDS = 60.0


class _Failure(NamedTuple):
    cause: str
    retry_after: int = 0


class Webhook:
    def __init__(self, settings: Settings, database: Database, metrics: Metrics) -> None:
        self._url = _checked_url(settings.alert_webhook_url)
        self._seconds, self._outbox = settings.alert_webhook_seconds, Outbox(database)
        self._oldest: float | None = None
        self._pending = metrics.gauge("webhook_pending", "Messages that are not yet delivered.")
        age = metrics.gauge("webhook_oldest_seconds", "The age of the oldest of those.")
        age.set_function(lambda: time.time() - oldest if (oldest := self._oldest) else 0)
        attempts = metrics.counter("webhook_attempts", "Attempts to deliver one.", "result")
        self._delivered, self._failed = attempts.labels("delivered"), attempts.labels("failed")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._url is None:
            async with periodically({self._sweep_outbox: _SWEEP_SECONDS}):
                yield
            return
        # It reads the certificates from disk.
        client = await asyncio.to_thread(httpx.AsyncClient, timeout=None, follow_redirects=False)
        async with client as self._client, periodically({self._send_due: _POLL_SECONDS}):
            yield

    async def _sweep_outbox(self) -> None:
        await asyncio.to_thread(self._outbox.remove_unclaimed, _UNCLAIMED_SECONDS)

    async def _send_due(self) -> None:
        """One at a time, and until one fails, so that a receiver in trouble is not flooded."""
        while True:
            count, self._oldest = await asyncio.to_thread(self._outbox.backlog)
            self._pending.set(count)
            seconds = self._seconds + _CLAIM_MARGIN_SECONDS
            message = await asyncio.to_thread(self._outbox.claim, seconds) if count else None
            if message is None or not await self._deliver(message):
                return

    async def _deliver(self, message: Message) -> bool:
        facts = {"id": message.id, "model": message.model, "attempt": message.attempts}
        if failure := await self._post(message):
            self._failed.inc()
            log.warning("webhook failed", cause=failure.cause, **facts)
            pause = min(max(2**message.attempts, failure.retry_after), _MAX_BACKOFF_SECONDS)
            await asyncio.to_thread(self._outbox.postpone, message, pause)
            return False
        self._delivered.inc()
        log.info("webhook delivered", **facts)
        await asyncio.to_thread(self._outbox.remove, message)
        return True

    async def _post(self, message: Message) -> _Failure | None:
        """The reply's body is never read, so its size does not matter."""
        assert self._url is not None
        headers = {"Content-Type": "application/json", "Idempotency-Key": message.id}
        try:
            async with (
                asyncio.timeout(self._seconds),
                self._client.stream(
                    "POST", self._url, content=message.body, headers=headers
                ) as reply,
            ):
                if reply.is_success:
                    return None
        except TimeoutError:
            return _Failure("timeout")
        except Exception as error:
            return _Failure(_error_types(error))
        retry_after = 0
        with suppress(ValueError):
            retry_after = int(reply.headers.get("Retry-After", ""))
        return _Failure(f"HTTP {reply.status_code}", retry_after)


def _checked_url(text: str | None) -> httpx.URL | None:
    # A secret that was made from a file ends in a newline.
    if not (text := (text or "").strip()):
        return None
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url
    raise InvalidInput("alert_webhook_url is not a URL of the form https://host/path or http://…")


def _error_types(error: BaseException | None) -> str:
    """Such as "ConnectError, SSLCertVerificationError"."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return ", ".join(dict.fromkeys(type(each).__name__ for each in chain))
