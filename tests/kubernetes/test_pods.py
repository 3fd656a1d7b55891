"""The pods, under a real kubelet and with a real Redis."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import cluster
from release import Release, fetch
from support import HERE, LIMIT, MODES, NODE, PATIENCE, ROOT, RULES, UPSTREAM, Failed, eventually, kubectl

pytestmark = pytest.mark.usefixtures("node", "upstream")


class Upstream(BaseHTTPRequestHandler):
    may_finish = threading.Event()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path}\n".encode())
        if self.path == "/stream":
            self.may_finish.wait()
            self.wfile.write(b"the end\n")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def upstream():
    with ThreadingHTTPServer((NODE, 3000), Upstream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def is_listening(address, port):
    try:
        socket.create_connection((address, port), timeout=10).close()
    except ConnectionRefusedError:
        return False
    return True


@pytest.mark.parametrize("mode", MODES)
def test_the_pods_share_a_limit_and_reload_it(namespace, mode):
    release = Release(namespace, mode)
    release.deploy()
    pods = release.settle()
    assert release.admitted(pods.values()) == 10

    service = release.get("service", "weir-gateway")["spec"]
    address, port = service["clusterIP"], service["ports"][0]["port"]
    eventually("the Service answers", lambda: is_listening(address, port))
    if mode != "envoy":
        assert release.admitted([address], port) == 10

    if mode == "envoy":
        release.deploy(rules={"app": RULES.replace("10/year", "20/year")})
    else:
        release.deploy(config=MODES[mode]["config"].replace("10/year", "20/year"))
    for address in pods.values():
        eventually("the limit is reloaded", lambda address=address: release.admitted([address]) == 20)
    assert release.admitted(pods.values()) == 20
    assert release.pods() == pods
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in release.get("pods")["items"]} == {0}


def test_the_guides_config_serves_its_burst_and_refuses_what_does_not_fit(namespace):
    [config] = re.findall("```toml\n(.*?)```", (ROOT / "docs/guides/kubernetes.md").read_text(), re.DOTALL)
    release = Release(namespace, "proxy")
    release.deploy(redis_table="", config='redis.timeout = "30s"\n' + config.replace("my-service:80", f"{NODE}:3000"))
    addresses = list(release.settle().values())

    started = time.monotonic()
    client = {"x-forwarded-for": "203.0.113.8"}
    statuses = [fetch(addresses[n % 3], 8080, headers=client)[0] for n in range(40)]
    assert set(statuses) <= {200, 429}
    assert 20 <= statuses.count(200) <= 20 + 10 * (time.monotonic() - started)

    # Without a token, only the pod's own loopback may ask.
    assert fetch(addresses[0], 9090, "/status")[0] == 401
    with subprocess.Popen(["kubectl", "port-forward", "-n", namespace, "deployment/weir-gateway", "9090"]) as forward:
        try:
            status, text = eventually("the port is forwarded", lambda: fetch("127.0.0.1", 9090, "/status"))
        finally:
            forward.terminate()
    assert (status, json.loads(text)["error"]) == (200, None)


def test_a_new_upstream_rolls_the_pods_and_idle_ones_do_not_wait_for_the_drain(namespace):
    release = Release(namespace, "proxy")
    release.deploy(replicas=2)
    before = release.settle(2)
    release.deploy(replicas=2, config=UPSTREAM.replace(":3000", ":3000/v2") + LIMIT)
    # It waits for far less than the drain's ten minutes.
    after = release.settle(2)
    assert before.keys().isdisjoint(after)
    assert [fetch(address, 8080, "/a") for address in after.values()] == [(200, "/v2/a\n")] * 2


def test_a_stream_through_a_stopping_pod_finishes(namespace):
    release = Release(namespace, "proxy")
    release.deploy(replicas=1)
    [(name, address)] = release.settle(1).items()
    with closing(HTTPConnection(address, 8080, timeout=PATIENCE)) as connection:
        connection.request("GET", "/stream")
        stream = connection.getresponse()
        assert stream.readline() == b"/stream\n"
        kubectl("delete", "-n", namespace, "pod", name, "--wait=false")
        eventually("it drains", lambda: not is_listening(address, 8080))
        # Longer than the gateway's own drain of 20 s, and Kubernetes' usual grace of 30 s.
        time.sleep(31)
        Upstream.may_finish.set()
        assert stream.read() == b"the end\n"
        # The connection is still open, and idle.
        eventually("the pod has gone", lambda: name not in release.pods())


def test_eviction_takes_one_pod_at_a_time(namespace):
    def evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
        return kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))

    release = Release(namespace, "proxy")
    release.deploy()
    first, second, _ = release.settle()
    # So that no pod can replace the first.
    kubectl("cordon", "node")
    try:
        eventually("one is evicted", lambda: evict(first))
        with pytest.raises(Failed, match="disruption budget"):
            evict(second)
    finally:
        kubectl("uncordon", "node")
    eventually("the next is evicted", lambda: evict(second))


def test_files_come_from_values_and_from_secrets(namespace):
    token = "a-token-of-twenty-characters"
    kubectl("create", "-n", namespace, "secret", "generic", "tokens", f"--from-literal=tokens.txt={token},Ada")
    release = Release(namespace, "proxy")
    release.deploy(
        replicas=1,
        config=f"admin_tokens = 'tokens.txt'\ndenied.html = 'denied.html'\n{UPSTREAM}{LIMIT}",
        configInSecret=True,
        files={"denied.html": "<p>Slow down</p>"},
        filesFrom=[{"secret": {"name": "tokens"}}],
    )
    [address] = release.settle(1).values()
    assert fetch(address, 9090, "/status")[0] == 401
    assert fetch(address, 9090, "/status", {"authorization": f"Bearer {token}"})[0] == 200
    answers = [fetch(address, 8080, headers={"accept": "text/html"}) for _ in range(11)]
    assert answers[9:] == [(200, "/\n"), (429, "<p>Slow down</p>")]


@pytest.mark.parametrize("mode", ["proxy", "envoy"])
def test_an_empty_redis_url_stops_the_pod(namespace, mode):
    kubectl("patch", "-n", namespace, "secret", "weir-redis", "-p", '{"data": {"url": ""}}')
    Release(namespace, mode).deploy(replicas=1, redis_table="")
    logs = ("logs", "-n", namespace, "deployment/weir-gateway")
    eventually("it says why", lambda: "WEIR_REDIS_URL is not set" in kubectl(*logs))


@pytest.mark.parametrize(
    ("directory", "namespace", "mode"), [("kubernetes", "plain", "proxy"), ("istio", "istio-system", "envoy")]
)
def test_the_plain_manifests_replace_the_pods_from_before_the_chart(tmp_path, directory, namespace, mode):
    def edited(text):
        repository, tag = os.environ["WEIR_IMAGE"].rsplit(":", 1)
        for old, new in [
            ("registry.example.com/weir-gateway:0.1.0", f"{repository}:{tag}"),
            ("newName: registry.example.com/weir-gateway", f"newName: {repository}"),
            ("my-service:80", f"{NODE}:3000"),
            ("cpu: 500m", "cpu: 10m"),
        ]:
            text = text.replace(old, new)
        return re.sub("newTag: .*", f"newTag: '{tag}'", text)

    for each in ["kubernetes", "istio"]:
        for file in shutil.copytree(ROOT / "deploy" / each, tmp_path / each).iterdir():
            file.write_text(edited(file.read_text()))
    cluster.make_namespace(namespace)
    release = Release(namespace, mode)
    limits = tmp_path / directory / ("rules.yaml" if mode == "envoy" else "weir.toml")
    config_map = kubectl("create", "configmap", "weir-gateway", f"--from-file={limits}", "--dry-run=client", "-o=yaml")
    kubectl("apply", "-n", namespace, "-f", "-", stdin=config_map)
    kubectl("apply", "-n", namespace, "-f", "-", stdin=edited((HERE / f"before/{directory}.yml").read_text()))
    before = release.settle()
    kubectl("apply", "-n", namespace, "-k", tmp_path / directory)
    assert before.keys().isdisjoint(release.settle())
    cluster.empty_namespace(namespace)
