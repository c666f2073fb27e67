import re

import pytest

from tests.service.clients import foreign
from tests.service.running import OPENAPI_FILE, openapi


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """The package that the generator writes with its default settings, and what it says."""
    package = tmp_path_factory.mktemp("client") / "generated"
    options = ["--path", OPENAPI_FILE, "--output-path", package, "--meta", "none"]
    return package, foreign.run("openapi-python-client", "generate", *options)


def test_the_document_is_valid_openapi():
    assert "OK" in foreign.run("openapi-spec-validator", "--schema", "3.1", OPENAPI_FILE)


def test_the_generator_skips_no_route_and_no_schema(generated):
    package, said = generated
    routes = [route for path in openapi()["paths"].values() for route in path.values()]

    written = {module.stem for module in package.glob("api/*/*.py")} - {"__init__"}

    assert written == {route["operationId"] for route in routes} and len(written) == len(routes)
    # It knows few media types. Files go as forms or plain bytes, and come back as `content`.
    complaints = re.findall(r"^(?:WARNING|Unable|ERROR).*\n+(.*)", said, re.MULTILINE)
    assert [each for each in complaints if not re.search("Unsupported content.type", each)] == []


@pytest.mark.setups("folder")
def test_the_client_fits_and_predicts(generated, server, name):
    script = foreign.HERE / "with_generated.py"

    foreign.run("python", script, server.url, name, PYTHONPATH=str(generated[0].parent))
