import pytest

from tests.service.pages.browsing import Visitor


@pytest.fixture
def visitor(page, server):
    return Visitor(page, server)
