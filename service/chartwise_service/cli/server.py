"""Commands that run the service, or prepare it."""

import json
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from chartwise_service.cli import kernels
from chartwise_service.cli.options import STORAGE, with_settings
from chartwise_service.infrastructure.runtime import freeze_gc, tune_for_serving
from chartwise_service.infrastructure.settings import Settings

if TYPE_CHECKING:
    from chartwise_service.services import Services

_SERVER_ONLY = {"port", "api_keys", "demo", "drain_seconds", "shutdown_seconds", "cache_bytes"}
_SERVER_ONLY |= {"alert_webhook_url", "alert_webhook_seconds"}


@click.command()
@with_settings()
def serve(settings: Settings) -> None:
    """Serve the API."""
    tune_for_serving()
    with freeze_gc():
        from chartwise.kinds.steps import compile_kernels
        from chartwise_service.app import create_app
        from chartwise_service.cli import demo
        from chartwise_service.infrastructure.http import server
        from chartwise_service.infrastructure.logs import log
        from chartwise_service.services import Services

        server.check_exposure(settings)
        services = Services(settings)
        services.prepare_database()
        compile_kernels()
    if settings.demo:
        demo.seed_demo(services)
    listener = server.listen(settings)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}"
    log.info("listening", url=url)
    if settings.demo:
        body = json.dumps({"X": [demo.EXAMPLE_ROW]})
        click.echo(
            f"\nchartwise is serving synthetic models. See them at {url}/ui, "
            f"and the API's docs at {url}/docs. Try:\n\n"
            f"  curl {url}/v1/models/{demo.NAME}/predict"
            f" -H 'Content-Type: application/json' -d '{body}'\n"
        )
    _serve_metrics(services)
    server.Server(create_app(services), settings, services.readiness, services.executor).run(
        [listener]
    )


@click.command()
@with_settings([name for name in Settings.__struct_fields__ if name not in _SERVER_ONLY])
def worker(settings: Settings) -> None:
    """Run queued fits, beside servers that share this database and artifact store."""
    from chartwise.kinds.steps import compile_kernels
    from chartwise_service.infrastructure.logs import log
    from chartwise_service.services import Services

    if settings.fit_workers == 0:
        raise click.UsageError("A worker needs --fit-workers of 1 or more.")
    services = Services(settings)
    services.prepare_database()
    compile_kernels()
    _serve_metrics(services)
    stopping = threading.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: stopping.set())
    with services.jobs.working():
        log.info("working")
        stopping.wait()


@click.command()
@with_settings(STORAGE)
def migrate(settings: Settings) -> None:
    """Bring the database up to date."""
    from chartwise_service.infrastructure.database.engine import Database

    Database(settings).migrate()


@click.command("compile")
@click.option(
    "--bake",
    type=click.Path(file_okay=False, path_type=Path),
    help="Compile for whole families of processors, into a folder for CHARTWISE_BAKED_KERNELS.",
)
@with_settings(["data_dir"])
def compile_(settings: Settings, bake: Path | None) -> None:
    """Compile the numerical kernels into their cache, so that the service starts quickly."""
    from chartwise.kinds.steps import compile_kernels

    if bake is None:
        compile_kernels()
    else:
        kernels.bake(bake)


@click.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from chartwise_service.app import ROUTES
    from chartwise_service.infrastructure.http.openapi import document

    click.echo(json.dumps(document(ROUTES), indent=2, ensure_ascii=False))


def _serve_metrics(services: "Services") -> None:
    from prometheus_client import start_http_server

    settings = services.settings
    if settings.metrics_port is not None:
        start_http_server(settings.metrics_port, settings.host, services.metrics.registry)


COMMANDS = [serve, worker, migrate, compile_, openapi]
