"""A real Prometheus that scrapes a server, with the shipped rules."""

import json
from pathlib import Path

import httpx

from tests.components import free_port, program
from tests.service.stores import Component

DEPLOY = Path(__file__).parents[3] / "deploy"
RULES = DEPLOY / "prometheus" / "rules.yml"


class Prometheus(Component):
    def __init__(self, folder, server):
        folder.mkdir()
        self.folder, address = folder, f"127.0.0.1:{free_port()}"
        self.url, target = f"http://{address}", server.url.removeprefix("http://")
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": "chartwise", "static_configs": [{"targets": [target]}]}
            ],
        }
        (folder / "config.yml").write_text(json.dumps(config))
        options = ["--config.file=config.yml", f"--web.listen-address={address}"]
        self.launch([program("prometheus"), *options, "--storage.tsdb.path=data"], cwd=folder)

    def is_ready(self):
        return httpx.get(f"{self.url}/-/ready").status_code == 200

    def get(self, path, **query):
        reply = httpx.get(f"{self.url}/api/v1/{path}", params=query, timeout=60).json()
        assert reply["status"] == "success", (query, reply)
        return reply["data"]

    def values(self, expression):
        return [float(each["value"][1]) for each in self.get("query", query=expression)["result"]]

    def firing(self):
        """The labels of each firing alert."""
        alerts = self.get("alerts")["alerts"]
        return [alert["labels"] for alert in alerts if alert["state"] == "firing"]
