"""deploy/compose, by the manual's commands. Grafana has no stand-in, so Prometheus is asked its queries."""

import json
import os
import re
import time
from urllib.parse import urlencode

import pytest

from engine import ROOT, get, run, until

STAND_INS = {"REDIS_IMAGE": "redis", "NGINX_IMAGE": "nginx", "APP_IMAGE": "app", "PROMETHEUS_IMAGE": "prometheus"}
STAND_INS |= {"GRAFANA_IMAGE": "tools", "BUILD_IMAGE": "rust", "BASE_IMAGE": "base"}
# Not the name in the file, whose containers and volumes may be a developer's own.
PROJECT = f"weir-test-{os.getpid()}"


def compose(*words):
    variables = os.environ | {name: f"weir-stand-in/{image}" for name, image in STAND_INS.items()}
    return run("docker-compose", "-p", PROJECT, "-f", ROOT / "deploy/compose/compose.yml", *words, env=variables)


def up(*words):
    compose("up", "--detach", "--pull=never", "--no-build", "--scale", "grafana=0", *words)
    until("the balancer forwards", lambda: get("http://127.0.0.1:8080/"))


@pytest.fixture(scope="module", autouse=True)
def deployment():
    try:
        up()
        yield
    finally:
        compose("down", "--volumes", "--timeout=1")


def query(text):
    answer = json.loads(get("http://127.0.0.1:9090/api/v1/query?" + urlencode({"query": text})))
    return [float(series["value"][1]) for series in answer["data"]["result"]]


def assert_one_limit(requests=30):
    """The manual's curl line, on a full bucket of 20 that refills at 10 a second."""
    time.sleep(2)
    start = time.monotonic()
    printed = run("curl", "-si", "--noproxy", "*", f"http://127.0.0.1:8080/?[1-{requests}]")
    most = 20 + 10 * (time.monotonic() - start)
    answers = re.findall(r"HTTP/1.1 (\d+)", printed)
    assert len(answers) == requests and set(answers) <= {"200", "429"}, answers
    # If a call is late, its gateway's share of the burst decides.
    assert 20 <= answers.count("200") <= most + 20 / 3, answers


def test_three_gateways_keep_one_limit_and_prometheus_sees_each():
    until("all are scraped", lambda: query("up") == [1, 1, 1])
    assert_one_limit()
    assert_one_limit(200)
    until("Redis decided on each", lambda: len(query('sum by (instance) (weir_decisions_total{source="redis"})')) == 3)
    # A busy machine may make a call late.
    assert sum(query('weir_redis_errors_total{kind!="timeout"}')) == 0


def test_prometheus_can_run_every_query_of_the_dashboard():
    text = (ROOT / "deploy/grafana/dashboards/weir.json").read_text()
    queries = [json.loads(found) for found in re.findall(r'"expr": (".*?[^\\]")', text)]
    filled = [re.sub(r"\$__\w+", "1m", query).replace("$job", "weir") for query in queries]
    until("the panels have data", lambda: sum(bool(query(text)) for text in filled) >= 5)


def test_the_balancer_finds_gateways_that_were_added():
    up("--scale", "gateway=5")
    busy = "count(sum by (instance) (weir_decisions_total) > 0)"
    until("all five get requests", lambda: run("curl", "-s", "http://127.0.0.1:8080/?[1-20]") and query(busy) == [5])


def test_a_block_outlives_down_and_up():
    command = ["exec", "-T", "gateway", "weir-gateway"]
    compose(*command, "block", "--config", "/etc/weir/weir.toml", "api", "203.0.113.9", "--for", "1h")
    compose("down")
    up()
    assert len(json.loads(compose(*command, "rules", "--config", "/etc/weir/weir.toml", "--json"))) == 1
    assert_one_limit(200)
