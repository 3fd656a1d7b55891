"""Bad values are refused, with their cause."""

import pytest

from support import LIMIT, MODES, RULES, UPSTREAM, Failed, render

PROXY, ENVOY = MODES["proxy"], MODES["envoy"]
PEERS = [{"podSelector": {}}]
POLICY = {"enabled": True, "clients": PEERS, "scrapers": PEERS}
EGRESS = {"enabled": True, "redis": [{"to": PEERS}], "upstream": [{"to": PEERS}]}


def config(settings):
    return {"config": f"{UPSTREAM}{settings}\n{LIMIT}"}


MISTAKES = {
    "has no [[limit]]": {},
    "config is not TOML": {"config": "weir.toml"},
    "has no upstream": {"config": LIMIT},
    "set mode=forward-auth": {"config": MODES["forward-auth"]["config"]},
    "needs forward_auth = true": {"mode": "forward-auth", "config": LIMIT},
    "take upstream out": {"mode": "forward-auth", **config("forward_auth = true")},
    "config names tokens.txt": config("admin_tokens = 'tokens.txt'"),
    "config names site/pro.txt": {
        "config": f"{UPSTREAM}{LIMIT}\nplans.pro = {{ rate = '9/s', clients = 'site/pro.txt' }}",
        "files": {"pro.txt": "a"},
    },
    "have the same domain": {"mode": "envoy", "rules": {"a": RULES, "b": RULES}},
    "maps no ports": {**PROXY, "service": {"headless": True, "port": 80}},
    "trusted_proxies": {"mode": "forward-auth", "config": "forward_auth = true\n" + LIMIT},
    "rules are for mode=envoy": {**PROXY, "rules": {"app": RULES}},
    "needs rules with descriptors": {"mode": "envoy", "rules": {"app": "domain: app"}},
    "rules.app is not YAML with a domain": {"mode": "envoy", "rules": {"app": "rules.yaml"}},
    ".hidden": {"mode": "envoy", "rules": {".hidden": RULES}},
    "would be ignored": {**ENVOY, "config": LIMIT},
    "redis must be a table": config("redis = 'redis://redis'"),
    "put the URL in the Secret": config("redis.urls = 'redis://redis'"),
    "redis.enabled is false": {**config("[redis]"), "redis": {"enabled": False}},
    "env: WEIR_SECRET": {**PROXY, "env": [{"name": "WEIR_SECRET", "value": "a"}]},
    "set configInSecret=true": config("alerts.webhook = 'https://hooks.example/a'"),
    "tokens.txt is secret": {**config("admin_tokens = 'tokens.txt'"), "files": {"tokens.txt": "a"}},
    "the name of the config itself": {**PROXY, "files": {"weir.toml": ""}},
    'listen is "127.0.0.1:8080"': config("listen = '127.0.0.1:8080'"),
    'admin is "0.0.0.0:80"': config("admin = '0.0.0.0:80'"),
    "admin has the port of listen": config("listen = '0.0.0.0:9090'"),
    "HTTP listener": {**ENVOY, "config": "listen = '0.0.0.0:8080'"},
    'drain_timeout is "600"': config("server.drain_timeout = 600"),
    'drain_timeout is "1h 5 moons"': config("server.drain_timeout = '1h 5 moons'"),
    'drain_timeout is "25h"': config("server.drain_timeout = '25h'"),
    'add drain_timeout = "10min"': config("server = { workers = 2 }"),
    "replicaCount": {**PROXY, "replicaCount": 2},
    "forward-auth": {**PROXY, "mode": "forward_auth"},
    "maxUnavailable": {**PROXY, "disruptionBudget": {"maxUnavailable": 0}},
    "above maxReplicas": {**PROXY, "autoscaling": {"enabled": True, "minReplicas": 13}},
    "needs resources.requests.cpu": {**PROXY, "autoscaling": {"enabled": True}, "resources": {"requests": None}},
    "selects the pods": {**PROXY, "podLabels": {"app.kubernetes.io/name": "a"}},
    "service.headless": {**PROXY, "service": {"headless": True, "type": "NodePort"}},
    "service.externalTrafficPolicy": {**PROXY, "service": {"externalTrafficPolicy": "Local"}},
    "networkPolicy.clients": {**PROXY, "networkPolicy": {**POLICY, "clients": []}},
    "networkPolicy.scrapers": {**PROXY, "networkPolicy": {**POLICY, "scrapers": []}},
    "must allow Redis": {**PROXY, "networkPolicy": {**POLICY, "egress": {**EGRESS, "redis": []}}},
    "must allow the upstream": {**PROXY, "networkPolicy": {**POLICY, "egress": {**EGRESS, "upstream": []}}},
    "JWT key server": {**config("jwt.jwks = 'https://id.example/keys'"), "networkPolicy": {**POLICY, "egress": EGRESS}},
    "hold only with": {**PROXY, "networkPolicy": {**POLICY, "egress": {**EGRESS, "enabled": False}}},
    "monitoring.alerts needs": {**PROXY, "monitoring": {"alerts": {"enabled": True}}},
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_with_its_cause(cause):
    with pytest.raises(Failed) as refusal:
        render(MISTAKES[cause])
    assert cause in str(refusal.value)
