"""Helm and kubectl as functions, and a config for each mode."""

import json
import subprocess
import time
from pathlib import Path

import yaml

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CHART = ROOT / "deploy/helm/weir-gateway"
# The address that `isolate` gives the node.
NODE = "10.250.0.1"
PATIENCE = 180

UPSTREAM = f'upstream = "http://{NODE}:3000"\n'
LIMIT = '[[limit]]\nname = "api"\nkey = "header:x-client"\nrate = "10/year"\n'
RULES = "domain: app\ndescriptors:\n  - key: client\n    rate_limit: { rate: 10/year }\n"
MODES = {
    "proxy": {"mode": "proxy", "config": UPSTREAM + LIMIT},
    "forward-auth": {
        "mode": "forward-auth",
        "config": 'forward_auth = true\ntrusted_proxies = ["10.0.0.0/8"]\n' + LIMIT,
    },
    "envoy": {"mode": "envoy", "rules": {"app": RULES}},
}


class Failed(Exception):
    """A program's error output."""


def run(*command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300, check=False)
    if done.returncode != 0:
        raise Failed(done.stderr or done.stdout)
    return done.stdout


def kubectl(*arguments, stdin=""):
    return run("kubectl", *arguments, stdin=stdin)


def get(*arguments):
    return json.loads(kubectl("get", "-o", "json", *arguments))


def helm(*arguments, values):
    return run("helm", *arguments, "--values", "-", stdin=yaml.safe_dump(values))


def render(values, release="weir-gateway", namespace="shop", chart=CHART):
    text = helm("template", release, chart, "-n", namespace, "--kube-version", "1.30.0", values=values)
    return [each for each in yaml.safe_load_all(text) if each]


def one(objects, kind, name="weir-gateway"):
    [found] = [each for each in objects if each["kind"] == kind and each["metadata"]["name"] == name]
    return found


def pod_template(values):
    return one(render(values), "Deployment")["spec"]["template"]


def eventually(what, attempt):
    """The first true result of `attempt`, which may fail until then."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            if last := attempt():
                return last
        except (Failed, OSError) as error:
            last = error
        assert time.monotonic() < deadline, f"waited in vain until {what}: {last}"
        time.sleep(0.5)
