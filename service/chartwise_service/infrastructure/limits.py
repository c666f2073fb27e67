"""The core's limits, as the settings state them. The settings must load without the core."""

from chartwise import Limits
from chartwise_service.infrastructure.settings import Settings


def limits_of(settings: Settings) -> Limits:
    return Limits(
        rows=settings.max_rows,
        columns=settings.max_columns,
        cells=settings.max_cells,
        artifact_bytes=settings.max_training_bytes,
        candidates=settings.max_candidates,
        pipeline_steps=settings.max_pipeline_steps,
    )
