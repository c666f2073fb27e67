import pytest

from tests.service.monitoring.watching import LOGISTIC, Watched


@pytest.fixture
def model(server, name):
    """A classifier on the shared server."""
    return Watched(server, name, LOGISTIC)
