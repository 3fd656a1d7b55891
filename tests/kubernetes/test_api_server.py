"""A real API server accepts it all, with no unknown field and no warning from Pod Security."""

import json

import pytest
import yaml

import cluster
from support import CHART, HERE, MODES, ROOT, Failed, get, helm, kubectl, render

ON = {"enabled": True}
PEERS = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "edge"}}}]
RULES = [{"to": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{"port": 6379}]}]
EVERYTHING = {
    "files": {"plans.csv": "a,b\n"},
    "filesFrom": [{"secret": {"name": "tokens"}}, {"configMap": {"name": "lists"}}],
    "configInSecret": True,
    "image": {"tag": "1.0", "digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "registry"}],
    "autoscaling": ON,
    "disruptionBudget": {"maxUnavailable": "25%"},
    "service": {"type": "LoadBalancer", "port": 8000, "externalTrafficPolicy": "Local", "annotations": {"a": "1"}},
    "networkPolicy": {**ON, "clients": PEERS, "scrapers": PEERS, "egress": {**ON, "redis": RULES, "upstream": RULES}},
    "monitoring": {"podMonitor": ON, "alerts": ON, "dashboard": ON, "labels": {"release": "prometheus"}},
    "env": [{"name": "RUST_LOG", "value": "warn"}],
    "podAnnotations": {"a": "true"},
    "podLabels": {"team": "1"},
    "serviceAccountName": "default",
    "priorityClassName": "high",
    "nodeSelector": {"pool": "edge"},
    "tolerations": [{"key": "edge", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
    ],
}
LEAST = {"redis": {"enabled": False}, "disruptionBudget": {"enabled": False}, "service": {"headless": True}}


def apply(namespace, *arguments, stdin=""):
    strictly = ("--validate=strict", "--warnings-as-errors")
    return kubectl("apply", "-n", namespace, *strictly, *arguments, stdin=stdin)


def apply_chart(namespace, values):
    text = yaml.safe_dump_all(render(values, namespace=namespace))
    applied = apply(namespace, "--server-side", "-o", "json", "-f", "-", stdin=text)
    return {each["kind"] for each in json.loads(applied)["items"]}


@pytest.mark.parametrize("mode", MODES)
def test_the_defaults_are_accepted(namespace, mode):
    assert apply_chart(namespace, MODES[mode]) == {"ConfigMap", "Deployment", "Service", "PodDisruptionBudget"}


@pytest.mark.parametrize("mode", MODES)
def test_every_value_is_accepted(namespace, mode):
    kinds = apply_chart(namespace, {**MODES[mode], **EVERYTHING})
    assert kinds >= {"Secret", "HorizontalPodAutoscaler", "NetworkPolicy", "PodMonitor", "PrometheusRule"}


def test_the_least_is_accepted(namespace):
    assert apply_chart(namespace, {**MODES["envoy"], **LEAST}) == {"ConfigMap", "Deployment", "Service"}
    assert get("-n", namespace, "service", "weir-gateway")["spec"]["clusterIP"] == "None"


@pytest.mark.parametrize(
    ("context", "cause"),
    [({"allowPrivilegeEscalation": True}, "restricted"), ({"readOnlyRoot": True}, "readOnlyRoot")],
)
def test_the_server_is_as_strict_as_these_tests_assume(namespace, context, cause):
    with pytest.raises(Failed, match=cause):
        apply_chart(namespace, {**MODES["proxy"], "securityContext": context})


def test_two_releases_share_a_namespace_and_no_pods(namespace):
    for release in ["shop", "blog"]:
        helm("install", release, CHART, "-n", namespace, values={**MODES["proxy"], **EVERYTHING})
    deployments = get("-n", namespace, "deployments")["items"]
    for service in get("-n", namespace, "services")["items"]:
        selector = service["spec"]["selector"].items()
        selected = [each for each in deployments if selector <= each["spec"]["template"]["metadata"]["labels"].items()]
        assert [each["metadata"]["name"] for each in selected] == [service["metadata"]["name"]]
    assert len(deployments) == 2


@pytest.mark.parametrize(("directory", "namespace"), [("kubernetes", "plain"), ("istio", "istio-system")])
def test_an_upgrade_from_before_the_chart_leaves_what_a_new_install_does(api_server, directory, namespace):
    def specs():
        pods, ports = (get("-n", namespace, kind, "weir-gateway")["spec"] for kind in ["deployment", "service"])
        return pods["selector"], pods["template"], ports["selector"], ports["ports"]

    cluster.make_namespace(namespace)
    apply(namespace, "-f", HERE / f"before/{directory}.yml")
    apply(namespace, "-k", ROOT / "deploy" / directory)
    upgraded = specs()
    kubectl("delete", "-n", namespace, "-k", ROOT / "deploy" / directory)
    apply(namespace, "-k", ROOT / "deploy" / directory)
    assert specs() == upgraded
    cluster.empty_namespace(namespace)
