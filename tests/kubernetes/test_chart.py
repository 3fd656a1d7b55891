"""What the chart makes of a config."""

import base64
import json
import re

import pytest

from support import CHART, LIMIT, MODES, ROOT, RULES, UPSTREAM, one, pod_template, render, run

try:
    import tomllib
except ImportError:  # Before Python 3.11, pytest brings it.
    import tomli as tomllib


def proxy(settings="", **values):
    return {"config": f"{UPSTREAM}{settings}\n{LIMIT}", **values}


def test_the_chart_passes_lint():
    config = f"config={ROOT}/deploy/kubernetes/weir.toml"
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, "--set-file", config)


def test_the_plain_manifests_are_current():
    assert run(ROOT / "scripts/manifests", "--check") == ""


def test_the_keys_that_roll_the_pods_are_those_that_need_a_restart():
    source = (ROOT / "crates/weir-gateway/src/config/mod.rs").read_text()
    in_gateway = re.findall(r'\("(\w+)",', source.split("fn needs_restart")[1].split("];")[0])
    [picked] = re.findall(r"pick \$config (.*)", (CHART / "templates/_config.tpl").read_text())
    assert "upstream" in in_gateway
    assert sorted(re.findall(r'"(\w+)"', picked)) == sorted(in_gateway)


@pytest.mark.parametrize(
    ("settings", "rolls"),
    [
        ("max_waiters = 5", True),
        ("[server]\nworkers = 3", True),
        ("redis.prefix = 'shop'", True),
        ("# A comment.", False),
        ("access_log = true\ntrusted_proxies = '10.0.0.0/8'", False),
        ("[[limit]]\nname = 'monthly'\nrate = '5/month'\nanchor = 2026-01-31", False),
    ],
)
def test_only_a_setting_that_needs_a_restart_changes_the_pods(settings, rolls):
    assert (pod_template(proxy(settings)) != pod_template(proxy())) == rolls


def test_in_envoy_mode_any_setting_changes_the_pods_and_no_rule_does():
    before = pod_template(MODES["envoy"])
    assert pod_template({**MODES["envoy"], "config": "access_log = true"}) != before
    assert pod_template({**MODES["envoy"], "rules": {"other": RULES.replace("10", "20")}}) == before


def test_a_new_certificate_changes_the_pods_and_a_new_list_does_not():
    def with_files(ca, plans):
        return pod_template(proxy("redis.ca_file = 'ca.pem'", files={"ca.pem": ca, "plans.csv": plans}))

    assert with_files("a", "a") == with_files("a", "b") != with_files("b", "a")


@pytest.mark.parametrize(
    ("drain", "seconds"),
    [("'90s'", 90), ("'1H 30min'", 5400), ("'2m5s'", 125), ("'1.5 hours'", 5400), ("'1500ms'", 2), ("0", 0)],
)
def test_the_grace_period_follows_the_drain(drain, seconds):
    pod = pod_template(proxy(f"server = {{ drain_timeout = {drain} }}"))
    assert pod["spec"]["terminationGracePeriodSeconds"] == seconds + 15


@pytest.mark.parametrize("settings", ["", "[server]\nworkers = 2", " [ server ] # a\r\n", "server.workers = 2"])
def test_a_proxy_drains_for_ten_minutes_unless_told_otherwise(settings):
    objects = render(proxy(settings))
    wanted = tomllib.loads(proxy(settings)["config"]) | {"redis": {}}
    wanted.setdefault("server", {})["drain_timeout"] = "10min"
    assert tomllib.loads(one(objects, "ConfigMap")["data"]["weir.toml"]) == wanted
    assert one(objects, "Deployment")["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] == 615


@pytest.mark.parametrize("ending", ["", "\n", "\n\n\n", " \r\n"])
def test_text_reaches_the_pods_as_it_was_given(ending):
    text = f'  {{{{ .Release.Name }}}} $1 "é" \\n\n---\n\tkind: Pod{ending}'
    config = proxy(f"server.drain_timeout = '1s'\nclient_ip_header = '''{text}'''\n[redis]")["config"] + ending
    values = {"config": config, "files": {"z.html": text}}
    assert one(render(values), "ConfigMap")["data"] == {"weir.toml": config, "z.html": text}


def test_a_secret_config_is_in_no_other_object():
    objects = render(proxy("alerts.webhook = 'https://hooks.example/hunter2'", configInSecret=True))
    assert b"hunter2" in base64.b64decode(one(objects, "Secret")["data"]["weir.toml"])
    assert "hunter2" not in json.dumps(objects)


def test_every_port_follows_the_config():
    peers = [{"podSelector": {}}]
    policy = {"enabled": True, "clients": peers, "scrapers": peers}
    objects = render(proxy("listen = '[::]:7000'\nadmin = '[::]:7001'", networkPolicy=policy))
    pod = one(objects, "Deployment")["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert {"--listen=[::]:7000", "--admin=[::]:7001"} <= set(container["args"])
    assert {port["name"]: port["containerPort"] for port in container["ports"]} == {"http": 7000, "admin": 7001}
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == "7001"
    ingress = one(objects, "NetworkPolicy")["spec"]["ingress"]
    assert [rule["ports"] for rule in ingress] == [[{"port": 7000}], [{"port": 7001}]]


def test_egress_is_open_unless_asked_for_and_then_has_dns():
    policy = {"enabled": True, "clients": [{"podSelector": {}}], "scrapers": [{"podSelector": {}}]}
    assert one(render(proxy(networkPolicy=policy)), "NetworkPolicy")["spec"]["policyTypes"] == ["Ingress"]
    policy["egress"] = {
        "enabled": True,
        "redis": [{"ports": [{"port": 6379}]}],
        "upstream": [{"ports": [{"port": 80}]}],
    }
    spec = one(render(proxy(networkPolicy=policy)), "NetworkPolicy")["spec"]
    assert spec["policyTypes"] == ["Ingress", "Egress"]
    assert [port["port"] for rule in spec["egress"] for port in rule["ports"]] == [53, 53, 6379, 80]
