"""schemathesis sends valid and invalid requests to every route of the OpenAPI document."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "10")


def fuzz(server, folder, *options, **path):
    settings = "".join(f'"path.{name}" = "{value}"\n' for name, value in path.items())
    (folder / "schemathesis.toml").write_text(f"[parameters]\n{settings}")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--max-examples", EXAMPLES, "--seed", "1"]
    command += ["--suppress-health-check", "all", "--max-redirects", "0", "--no-color", *options]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr


# PostgreSQL is the stricter of the two about text and integers.
@pytest.mark.setups("shared")
def test_no_request_gives_a_500_or_a_reply_that_the_document_lacks(start, tmp_path):
    server = start()
    server.fit("chart")
    server.fit("pca", {"kind": "pca"})
    on_a_model = ["--phases", "examples,fuzzing", "--exclude-method", "DELETE"]

    fuzz(server, tmp_path, *on_a_model, name="chart", ref="1", alias="production")
    projections = ["--include-path-regex", "(project|reconstruct|impute|simulate|infer)$"]
    fuzz(server, tmp_path, *on_a_model, *projections, name="pca", ref="1")
    fuzz(server, tmp_path, "--phases", "fuzzing")
    assert server.events("request failed") == server.events("fit failed") == []
