"""Calling the service, and waiting for it when it asks for that."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import click
import httpx

from chartwise_service.cli.remote.failures import KeyRefused, Refused, Unreachable

_PASSING = (429, 502, 503, 504)
# A large batch, or a busy server, may take long over an answer.
_TIMEOUT = httpx.Timeout(600, connect=10)


class Connection:
    """Every request that goes through it must be safe to repeat."""

    def __init__(self, url: str, key: str | None, patience: float) -> None:
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise click.BadParameter(str(error), param_hint="--url") from None
        if address.scheme not in ("http", "https") or not address.host:
            raise click.BadParameter("give one like http://127.0.0.1:8000", param_hint="--url")
        key = (key or "").strip()
        if not key.isprintable():
            raise click.BadParameter("it holds a control character", param_hint="--key")
        headers = {b"Authorization": b"Bearer " + key.encode()} if key else {}
        self._http = httpx.Client(base_url=address, headers=headers, timeout=_TIMEOUT)
        self._url, self._patience = address.copy_with(userinfo=b""), patience
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def json(self, method: str, path: str, **request: Any) -> Any:
        response = self.send(method, path, **request)
        try:
            return response.json()
        except ValueError:
            raise self._not_chartwise(response) from None

    def items(self, path: str) -> Iterator[Any]:
        cursor: str | None = ""
        while cursor is not None:
            page = self.json("GET", path, params={"cursor": cursor, "limit": 1000})
            yield from page["items"]
            cursor = page["next"]

    def send(self, method: str, path: str, **request: Any) -> httpx.Response:
        deadline: float | None = None
        while True:
            if hasattr(content := request.get("content"), "seek"):
                content.seek(0)  # type: ignore[union-attr]
            try:
                response = self._http.request(method, path, **request)
            except httpx.RequestError as error:
                cause, pause = f"Cannot reach {self._url}: {error or 'no answer'}.", 1.0
                # Only a server that was there a moment ago is worth waiting for.
                if not self._has_answered:
                    raise Unreachable(
                        f"{cause} Start it with `chartwise serve`, or say where it is with --url "
                        "or CHARTWISE_URL."
                    ) from None
            else:
                self._has_answered = True
                # Its stream refers back to it, which keeps both bodies until a garbage collection.
                response.stream = httpx.ByteStream(b"")
                if response.is_success:
                    return response
                problem = _problem(response)
                if response.status_code not in _PASSING:
                    raise self._refusal(response, problem)
                cause = problem.get("detail") or f"{self._url} answers {response.status_code}."
                pause = _pause(response.headers.get("Retry-After", ""))
            if is_first := deadline is None:
                deadline = time.monotonic() + self._patience
            assert deadline is not None
            if time.monotonic() + pause > deadline:
                raise Unreachable(f"{cause} Gave up; --patience is {self._patience:g} s.")
            if is_first:
                click.echo(f"{cause} Trying again for up to {self._patience:g} s.", err=True)
            time.sleep(pause)

    def _refusal(self, response: httpx.Response, problem: dict[str, Any]) -> click.ClickException:
        status = response.status_code
        if status in (401, 403):
            return KeyRefused(problem or {"detail": f"{self._url} refuses the key."}, status)
        if not problem and status == 413:
            problem = {"detail": f"A proxy at {self._url} refuses a body of this size."}
        return Refused(problem, status) if problem else self._not_chartwise(response)

    def _not_chartwise(self, response: httpx.Response) -> Unreachable:
        target = f" to {response.headers['location']!r}" if response.has_redirect_location else ""
        return Unreachable(
            f"{self._url} answers {response.status_code}{target}, and not as chartwise does; "
            "check --url or CHARTWISE_URL."
        )


def _problem(response: httpx.Response) -> dict[str, Any]:
    """It is empty if the response holds none."""
    with suppress(ValueError, LookupError, TypeError):
        problem: dict[str, Any] = response.json()
        return problem | {"detail": str(problem["detail"])}
    return {}


def _pause(retry_after: str) -> float:
    """Retry-After is a number of seconds, or a date."""
    if retry_after.isdecimal():
        return max(float(retry_after), 0.1)
    with suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds(), 0.1)
    return 1.0
