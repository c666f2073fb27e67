"""Running the application on uvicorn."""

import socket
import time
from types import FrameType
from typing import cast

import uvicorn
from litestar.types import ASGIApp

from chartwise import InvalidInput
from chartwise_service.infrastructure.executor import BoundedExecutor
from chartwise_service.infrastructure.http.access import is_loopback
from chartwise_service.infrastructure.http.connection import Connection
from chartwise_service.infrastructure.keys import Keys
from chartwise_service.infrastructure.lifecycle import Readiness
from chartwise_service.infrastructure.settings import Settings


class Server(uvicorn.Server):
    """On a stop signal, it goes on answering until load balancers have noticed."""

    def __init__(
        self, app: ASGIApp, settings: Settings, readiness: Readiness, executor: BoundedExecutor
    ) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                loop="uvloop",
                http=Connection,
                ws="none",
                lifespan="on",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                # Longer than the minute for which load balancers keep an idle connection.
                timeout_keep_alive=75,
                timeout_graceful_shutdown=settings.shutdown_seconds,
            )
        )
        self._settings, self._readiness, self._executor = settings, readiness, executor
        self._stop_at: float | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._stop_at is None:
            self._readiness.is_draining = True
            self._stop_at = time.monotonic() + self._settings.drain_seconds
        else:
            self.should_exit = self.force_exit = True

    async def on_tick(self, counter: int) -> bool:
        if counter % 3 == 0:
            self._watch_connections()
        drained = self._stop_at is not None and time.monotonic() >= self._stop_at
        return await super().on_tick(counter) or drained

    def _watch_connections(self) -> None:
        connections = cast("list[Connection]", list(self.server_state.connections))
        unsent = sum(connection.unsent_bytes for connection in connections)
        self._executor.is_backed_up = unsent > self._settings.max_buffered_bytes
        for connection in connections:
            connection.drop_if_stalled(self._settings.client_seconds)


def check_exposure(settings: Settings) -> None:
    if not Keys(settings.api_keys) and not is_loopback(settings.host):
        raise InvalidInput(
            f"Without keys, chartwise listens on loopback only, not on {settings.host}. "
            "Set CHARTWISE_API_KEYS to scope:key,… to serve other machines."
        )


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
