"""Every setting. Each is a command-line flag and a `CHARTWISE_*` variable."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MIB = 2**20


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    host: Annotated[str, Meta(description="Address to listen on. Without keys, loopback only.")] = (
        "127.0.0.1"
    )
    port: Annotated[int, Meta(ge=0, le=65535, description="Port to listen on.")] = 8000
    metrics_port: Annotated[
        int | None, Meta(description="A further port that serves /metrics without a key.")
    ] = None
    api_keys: Annotated[
        str, Meta(description="scope:key,… with the scopes read, predict and manage.")
    ] = ""
    data_dir: Annotated[str, Meta(description="Folder for the database and the artifacts.")] = (
        "chartwise-data"
    )
    database_url: Annotated[
        str | None, Meta(description="postgresql://…, in place of the folder's database.")
    ] = None
    artifacts_url: Annotated[
        str | None, Meta(description="s3://bucket/prefix, in place of the folder's artifacts.")
    ] = None
    migrate: Annotated[bool, Meta(description="Bring the database up to date at start.")] = True
    demo: Annotated[bool, Meta(description="Add synthetic models to try.")] = False
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Meta(description="debug logs every request; info logs changes and refusals."),
    ] = "info"
    drain_seconds: Annotated[
        float, Meta(ge=0, description="How long to go on accepting requests after SIGTERM.")
    ] = 0.0
    shutdown_seconds: Annotated[
        int, Meta(ge=0, description="How long to wait, after that, for requests in progress.")
    ] = 25
    alert_webhook_url: Annotated[
        str | None, Meta(description="Gets a JSON message when an alarm fires.")
    ] = None
    alert_webhook_seconds: Annotated[
        float, Meta(gt=0, le=300, description="Time limit of one attempt to deliver it.")
    ] = 10.0

    fit_workers: Annotated[
        int, Meta(ge=0, description="Fits to run at once. 0 leaves them to `chartwise worker`.")
    ] = 1
    fit_seconds: Annotated[float, Meta(gt=0, description="Time limit of one fit.")] = 3600.0
    fit_memory_bytes: Annotated[
        int | None, Meta(description="Resident memory at which a fit is stopped.")
    ] = None
    job_lease_seconds: Annotated[
        float, Meta(gt=0, description="How long a silent worker keeps its job.")
    ] = 15.0
    job_attempts: Annotated[
        int, Meta(ge=1, description="How often a job starts, if its workers keep dying.")
    ] = 3
    dask_scheduler: Annotated[
        str | None, Meta(description="Address of a Dask scheduler to spread tuning over.")
    ] = None

    plot_seconds: Annotated[float, Meta(gt=0, description="Time limit of one plot.")] = 60.0
    plot_idle_seconds: Annotated[
        float, Meta(ge=0, description="How long the process that draws plots stays when idle.")
    ] = 60.0
    max_queued_plots: Annotated[int, Meta(ge=1, description="Plots that may wait.")] = 64

    cache_bytes: Annotated[int, Meta(ge=0, description="Memory for loaded models.")] = 2048 * MIB
    client_seconds: Annotated[
        float, Meta(gt=0, description="How long a client may stall in a request or a reply.")
    ] = 30.0
    max_requests: Annotated[int, Meta(ge=1, description="Requests in progress at once.")] = 2048
    max_queued_jobs: Annotated[int, Meta(ge=1, description="Jobs that may wait.")] = 100
    record_seconds: Annotated[
        float, Meta(gt=0, description="How long a prediction waits for a database that hangs.")
    ] = 1.5
    max_queued_records: Annotated[
        int, Meta(ge=1, description="Predicted rows that may wait to be recorded.")
    ] = 50_000
    max_queued_batches: Annotated[
        int, Meta(ge=1, description="Large requests that may wait for a thread.")
    ] = 64
    max_buffered_bytes: Annotated[
        int, Meta(ge=1, description="Memory for bodies in progress; as much for unsent replies.")
    ] = 1024 * MIB
    max_training_bytes: Annotated[
        int, Meta(ge=1, description="Largest training body, or unpacked file.")
    ] = 512 * MIB
    max_body_bytes: Annotated[int, Meta(ge=1, description="Largest other body.")] = 64 * MIB
    max_rows: Annotated[int, Meta(ge=1, description="Most rows in a table.")] = 2_000_000
    max_columns: Annotated[int, Meta(ge=1, description="Most columns in a table.")] = 100_000
    max_cells: Annotated[int, Meta(ge=1, description="Most cells in an input or result.")] = (
        100_000_000
    )
    max_candidates: Annotated[int, Meta(ge=1, description="Most tuning candidates.")] = 2_000
    max_pipeline_steps: Annotated[int, Meta(ge=1, description="Most steps in a pipeline.")] = 8

    @property
    def data_path(self) -> Path:
        return Path(self.data_dir).resolve()
