import itertools
import os

import pytest

import cluster

NUMBERS = itertools.count()


def pytest_configure():
    if "WEIR_CLUSTER" not in os.environ:
        raise pytest.UsageError("run scripts/kubernetes, which keeps the cluster off this host's network")
    # Nothing may reach the user's own cluster, or write to the user's caches.
    os.environ["KUBECONFIG"] = str(cluster.directory() / "kubeconfig")
    os.environ["KUBECACHEDIR"] = str(cluster.directory() / "cache")
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("HELM_"):
            del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The cluster is gone when the report is read, so a failure brings its state along."""
    report = yield
    if report.failed and "api_server" in item.fixturenames:
        report.sections.extend(cluster.state())
    return report


@pytest.fixture(scope="session")
def api_server():
    cluster.start_api_server()


@pytest.fixture(scope="session")
def node(api_server):
    if os.environ["WEIR_PODS"] != "1":
        pytest.skip("pods need root, containerd, a Docker engine and cgroup v1")
    cluster.start_redis()
    cluster.start_node()


@pytest.fixture
def namespace(api_server):
    name = f"test-{next(NUMBERS)}"
    cluster.make_namespace(name)
    yield name
    cluster.empty_namespace(name)
