import pytest

from tests.service.ui.browsing import Visitor


@pytest.fixture
def visitor(page, server):
    return Visitor(page, server)
