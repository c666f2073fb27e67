import pytest

from tests.service.monitoring.monitored import LOGISTIC, MonitoredModel


@pytest.fixture
def model(server, name):
    """A classifier on the shared server."""
    return MonitoredModel(server, name, LOGISTIC)
