"""Every feature's service, wired to one database and one object store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from chartwise_service.inference.service import Inference
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.executor import BoundedExecutor
from chartwise_service.infrastructure.lifecycle import Readiness
from chartwise_service.infrastructure.limits import limits_of
from chartwise_service.infrastructure.metrics import Metrics
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.infrastructure.webhook import Webhook
from chartwise_service.monitoring.service import Monitoring
from chartwise_service.registry.cache import ModelCache
from chartwise_service.registry.catalog import Catalog
from chartwise_service.registry.service import Aliases, Versions
from chartwise_service.registry.sync import RegistrySync
from chartwise_service.training.service import Jobs
from chartwise_service.training.store import cancel_all
from chartwise_service.ui.dashboard import Dashboard
from chartwise_service.ui.plots.service import Plots
from chartwise_service.ui.views import Views


class Services:
    """A route's handler gets any of these attributes by having a parameter of its name."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = limits = limits_of(settings)
        self.metrics = metrics = Metrics()
        self.readiness = Readiness()
        self.database = database = Database(settings)
        self.webhook = Webhook(settings, database, metrics)
        self.objects = objects = ObjectStore(settings)
        self.executor = executor = BoundedExecutor(settings.max_queued_batches)
        busy = metrics.gauge("batches_in_progress", "Large requests running or waiting.")
        busy.set_function(lambda: executor.in_progress)

        self.catalog = catalog = Catalog(database)
        self.cache = cache = ModelCache(catalog, objects, limits, settings.cache_bytes)
        self.sync = RegistrySync(database, objects, catalog, cache, metrics, self.readiness)
        self.versions = Versions(database, objects, catalog, on_delete=cancel_all)
        self.aliases = Aliases(catalog, cache)
        self.jobs = Jobs(settings, database, objects, catalog, metrics)
        self.monitoring = Monitoring(
            settings, database, objects, catalog, cache, self.versions, metrics
        )
        self.inference = Inference(cache, executor, self.monitoring)
        self.plots = Plots(settings, cache)
        self.views = Views(database)
        self.dashboard = Dashboard(self.monitoring, self.plots)

    def prepare_database(self) -> None:
        if self.settings.migrate:
            self.database.migrate()
        elif not self.database.is_current():
            raise Unavailable("The database is not up to date; run `chartwise migrate`.")

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Run everything that a replica does in the background, for the length of the block."""
        async with (
            self.webhook.running(),
            self.jobs.running(),
            self.sync.running(),
            self.monitoring.running(),
        ):
            yield
        self.plots.close()
        self.executor.close()
        self.cache.close()
        self.database.close()
