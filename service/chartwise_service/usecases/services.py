"""The use cases, wired to one database and one object store."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from chartwise_service.errors import Unavailable
from chartwise_service.limits import limits_of
from chartwise_service.metrics import Metrics
from chartwise_service.settings import Settings
from chartwise_service.storage.database import Database
from chartwise_service.storage.objects import Objects
from chartwise_service.usecases.aliases import Aliases
from chartwise_service.usecases.batches import Batches
from chartwise_service.usecases.browsing import Browsing
from chartwise_service.usecases.cache import ModelCache
from chartwise_service.usecases.catalog import Catalog
from chartwise_service.usecases.fitting.jobs import Jobs
from chartwise_service.usecases.fitting.worker import Worker
from chartwise_service.usecases.inference import Inference
from chartwise_service.usecases.monitoring.wiring import Monitoring
from chartwise_service.usecases.plots.dashboard import Dashboard
from chartwise_service.usecases.plots.gallery import Plots
from chartwise_service.usecases.upkeep import Upkeep
from chartwise_service.usecases.versions import Versions


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = limits = limits_of(settings)
        self.metrics = metrics = Metrics()
        self.database = database = Database(settings)
        self.objects = objects = Objects(settings)
        self.catalog = catalog = Catalog(database)
        self.cache = cache = ModelCache(objects, limits, settings.cache_bytes)
        self.batches = batches = Batches(settings.max_queued_batches)
        self.workers = [
            Worker(settings, database, objects, catalog, metrics)
            for _ in range(settings.fit_workers)
        ]
        self.jobs = Jobs(database, objects, catalog, self.workers, limits, settings.max_queued_jobs)
        self.versions = Versions(database, objects, catalog)
        self.aliases = Aliases(catalog, cache)
        self.monitoring = Monitoring(
            settings, database, objects, catalog, cache, self.versions, metrics
        )
        self.inference = Inference(catalog, cache, batches, metrics, self.monitoring.recording)
        self.plots = Plots(settings, self.inference)
        self.browsing = Browsing(database)
        self.dashboard = Dashboard(self.monitoring, self.plots)
        self.upkeep = Upkeep(database, objects, catalog, cache, metrics)
        metrics.batches.set_function(lambda: batches.in_progress)
        metrics.loaded_models.set_function(lambda: len(cache))
        metrics.loaded_bytes.set_function(lambda: cache.size)

    def prepare_database(self) -> None:
        if self.settings.migrate:
            self.database.migrate()
        elif not self.database.is_current():
            raise Unavailable("The database is not up to date; run `chartwise migrate`.")

    @contextmanager
    def working(self) -> Iterator[None]:
        """Run jobs for the length of the block."""
        for worker in self.workers:
            worker.start()
        try:
            yield
        finally:
            for worker in self.workers:
                worker.stop()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Run everything that a replica does in the background, for the length of the block."""
        with self.working():
            upkeep = asyncio.create_task(self.upkeep.run())
            try:
                async with self.monitoring.running():
                    yield
            finally:
                upkeep.cancel()
                with suppress(asyncio.CancelledError):
                    await upkeep
        self.plots.close()
        self.batches.close()
        self.cache.close()
        self.database.close()
