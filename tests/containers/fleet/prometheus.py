"""Real Prometheus, with the shipped alerts."""

import json
from ipaddress import IPv4Address
from pathlib import Path
from urllib.parse import urlencode

from engine import ROOT, Engine, get, until

CONFIG = {
    "global": {"scrape_interval": "3s", "scrape_timeout": "3s", "evaluation_interval": "3s"},
    "rule_files": ["/alerts.yml"],
    "scrape_configs": [
        {
            "job_name": "weir",
            "dns_sd_configs": [{"names": ["gateway"], "type": "A", "port": 9090, "refresh_interval": "5s"}],
        }
    ],
}


class Prometheus:
    def __init__(self, engine: Engine, network: str, address: IPv4Address, directory: Path) -> None:
        self.url = f"http://{address}:9090"
        (directory / "prometheus.yml").write_text(json.dumps(CONFIG))
        engine.start(
            *("--network", network, "--ip", address, "-v", f"{directory}:/etc/prometheus:ro"),
            *("-v", f"{ROOT}/deploy/prometheus/alerts.yml:/alerts.yml:ro", "weir-stand-in/prometheus"),
        )
        until("Prometheus is ready", lambda: get(f"{self.url}/-/ready"))

    def labels(self, query: str, label: str) -> set[str]:
        answer = json.loads(get(f"{self.url}/api/v1/query?{urlencode({'query': query})}"))
        return {series["metric"][label] for series in answer["data"]["result"]}

    def targets(self) -> int:
        return len(self.labels("up == 1", "instance"))

    def alerts(self, states: str = "pending|firing") -> set[str]:
        return self.labels(f'ALERTS{{alertstate=~"{states}"}}', "alertname")

    def ever(self, states: str) -> set[str]:
        return self.labels(f'last_over_time(ALERTS{{alertstate=~"{states}"}}[1h])', "alertname")
