"""An install whose pods run, and requests to it as each mode's caller makes them."""

import json
import os
import secrets
from contextlib import closing
from http.client import HTTPConnection

from support import CHART, MODES, PATIENCE, eventually, get, helm, kubectl

# With the usual timeout, a busy machine would have the fallback decide.
PATIENT_REDIS = '\n[redis]\ntimeout = "30s"\n'
# The node has few cores to promise.
SMALL = {"requests": {"cpu": "10m"}}
FORWARDED = {
    "x-forwarded-method": "GET",
    "x-forwarded-uri": "/",
    "x-forwarded-host": "shop.example",
    "x-forwarded-for": "203.0.113.7",
}


def fetch(address, port, path="/", headers=None, body=None):
    with closing(HTTPConnection(address, port, timeout=60)) as connection:
        connection.request("POST" if body else "GET", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


class Release:
    def __init__(self, namespace, mode):
        self.namespace, self.mode = namespace, mode

    def deploy(self, redis_table=PATIENT_REDIS, **changes):
        repository, tag = os.environ["WEIR_IMAGE"].rsplit(":", 1)
        values = {"image": {"repository": repository, "tag": tag}, "resources": SMALL, **MODES[self.mode], **changes}
        values["config"] = values.get("config", "") + redis_table
        helm("upgrade", "--install", "weir-gateway", CHART, "-n", self.namespace, values=values)

    def get(self, *arguments):
        return get("-n", self.namespace, *arguments)

    def pods(self):
        """Each one's address by its name, also of those that are stopping."""
        return {pod["metadata"]["name"]: pod["status"].get("podIP") for pod in self.get("pods")["items"]}

    def settle(self, count=3):
        """The pods, once the old ones have gone and the new ones decide through Redis."""
        kubectl("rollout", "status", "-n", self.namespace, "deployment/weir-gateway", f"--timeout={PATIENCE}s")
        eventually(
            f"{count} pods are ready",
            lambda: self.get("deploy", "weir-gateway")["status"].get("readyReplicas") == count,
        )
        eventually("the old pods have gone", lambda: len(self.pods()) == count)
        pods = self.pods()
        for address in pods.values():
            eventually("Redis decides", lambda address=address: self.uses_redis(address))
        return pods

    def uses_redis(self, address):
        self.ask(address, secrets.token_hex())
        lines = fetch(address, 9090, "/metrics")[1].splitlines()
        decided = [line for line in lines if line.startswith("weir_decisions_total") and 'source="redis"' in line]
        return any(float(line.split()[-1]) > 0 for line in decided)

    def ask(self, address, client, port=8080):
        if self.mode == "envoy":
            entries = [{"key": key, "value": client} for key in ["client", "remote_address"]]
            call = {"domain": "app", "descriptors": [{"entries": [entry]} for entry in entries]}
            return fetch(address, port, "/json", body=json.dumps(call))[0]
        return fetch(address, port, headers={"x-client": client, **FORWARDED})[0]

    def admitted(self, addresses, port=8080):
        """Of 30 requests from a new client, sent to each address in turn."""
        client, addresses = secrets.token_hex(), list(addresses)
        statuses = [self.ask(addresses[n % len(addresses)], client, port) for n in range(30)]
        assert set(statuses) <= {200, 429}
        return statuses.count(200)
