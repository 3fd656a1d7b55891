"""The chart's alerts and dashboard are those of deploy/prometheus and deploy/grafana."""

import re

import yaml

from support import CHART, MODES, ROOT, one, render, run

ON = {"enabled": True}
SOURCE = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
DASHBOARD = (ROOT / "deploy/grafana/dashboards/weir.json").read_text()


def monitored(docs="", **options):
    monitoring = {"podMonitor": ON, "alerts": ON, "dashboard": ON, "docsUrl": docs}
    return render({**MODES["proxy"], "monitoring": monitoring}, **options)


def rules(spec):
    return [rule for group in spec["groups"] for rule in group["rules"]]


def selectors(expression):
    """Each metric in a PromQL expression, with its matchers."""
    without_labels = re.sub(r"\b(by|without|on|ignoring|group_left|group_right) *\(.*?\)|\[.*?\]", "", expression)
    words = re.findall(r"\b[a-z_]\w*\b(?! *\()(?:\{.*?\})?", without_labels)
    return [word for word in words if word not in {"and", "or", "unless", "offset", "bool"}]


def test_each_release_alerts_only_on_the_job_that_it_scrapes():
    for namespace in ["shop", "blog"]:
        objects = monitored(namespace=namespace)
        [relabeling] = one(objects, "PodMonitor")["spec"]["podMetricsEndpoints"][0]["relabelings"]
        assert (relabeling["targetLabel"], relabeling["replacement"]) == ("job", f"{namespace}/weir-gateway")
        job = f'job="{namespace}/weir-gateway"'
        for rule, source in zip(rules(one(objects, "PrometheusRule")["spec"]), rules(SOURCE), strict=True):
            assert selectors(rule["expr"])
            assert [each for each in selectors(rule["expr"]) if job not in each] == []
            assert {**rule, "expr": rule["expr"].replace(f"{{{job}}}", "").replace(f"{job}, ", "")} == source


def test_runbooks_are_under_the_docs_url():
    for docs in ["https://example.com/v1", "https://example.com/v1/"]:
        ours = rules(one(monitored(docs), "PrometheusRule")["spec"])
        wanted = [f"https://example.com/v1/{rule['annotations']['runbook_url']}" for rule in rules(SOURCE)]
        assert [rule["annotations"]["runbook_url"] for rule in ours] == wanted


def test_pods_are_not_scraped_twice():
    pod = one(monitored(), "Deployment")["spec"]["template"]
    assert "prometheus.io/scrape" not in pod["metadata"]["annotations"]


def test_a_packaged_chart_has_the_linked_files(tmp_path):
    run("helm", "package", CHART, "--destination", tmp_path)
    objects = monitored(chart=next(tmp_path.glob("*.tgz")))
    assert one(objects, "ConfigMap", "weir-gateway-dashboard")["data"] == {"weir.json": DASHBOARD}
    assert len(rules(one(objects, "PrometheusRule")["spec"])) == len(rules(SOURCE))
