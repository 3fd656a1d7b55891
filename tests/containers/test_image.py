"""The image, confined as Kubernetes confines it."""

import json
import tarfile

import pytest

from engine import CONFINED, docker, inspect, logs, run, until

RULES = """
domain: shop
descriptors:
  - key: user
    rate_limit: { rate: 3/day }
"""
CALL = json.dumps({"domain": "shop", "descriptors": [{"entries": [{"key": "user", "value": "ada"}]}]})


def until_health(container, status):
    until(f"it is {status}", lambda: inspect(container)["State"]["Health"]["Status"] == status)


def serve(engine, *words):
    """Starts it on a network of its own, and gives its id and its address."""
    network, subnet = engine.network()
    container = engine.start(*CONFINED, "--health-interval=1s", "--network", network, "--ip", subnet[2], *words)
    until_health(container, "healthy")
    return container, subnet[2]


def statuses(url, times, *options):
    words = ["curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code} ", *options]
    return [int(code) for code in run(*words, f"{url}?[1-{times}]").split()]


def test_it_has_ca_certificates_and_no_shell_or_root(engine, image, tmp_path):
    docker("export", "-o", tmp_path / "root.tar", engine.create(image))
    with tarfile.open(tmp_path / "root.tar") as root:
        names = root.getnames()
        assert root.extractfile("etc/ssl/certs/ca-certificates.crt").read().count(b"BEGIN CERTIFICATE") > 100
    assert not [name for name in names if name.endswith("bin/sh")]
    assert inspect(image)["Config"]["User"] == "65532:65532"


def test_it_finds_its_ca_certificates_and_time_zones(image, mounted):
    limit = "[[limit]]\nname = 'api'\nrate = '9/month'\ntimezone = 'Asia/Tokyo'"
    (mounted / "weir.toml").write_text(f"upstream = 'https://api.example.com'\n{limit}")
    options = ["--rm", "--network=none", *CONFINED, "-v", f"{mounted}:/etc/weir:ro"]
    assert "Asia/Tokyo" in docker("run", *options, image, "check", "/etc/weir/weir.toml")


def test_with_no_command_it_is_the_demo_and_stops_cleanly(engine, image):
    container, address = serve(engine, image)
    answers = statuses(f"http://{address}:8080/", 200)
    assert answers[:20] == [200] * 20 and 429 in answers
    docker("stop", container)
    assert inspect(container)["State"]["ExitCode"] == 0


def test_with_no_command_a_mounted_config_goes_before_the_demo(engine, image, mounted):
    (mounted / "weir.toml").write_text("listen = '0.0.0.0:7000'\n[[limit]]\nname = 'api'\nrate = '2/day'")
    _, address = serve(engine, "-v", f"{mounted}:/etc/weir:ro", image)
    assert statuses(f"http://{address}:7000/", 3) == [200, 200, 429]


def test_the_health_check_needs_no_admin_listener_and_finds_a_frozen_gateway(engine, image):
    container, address = serve(engine, image, "--listen", "0.0.0.0:7000", "--rate", "2/day")
    assert statuses(f"http://{address}:7000/", 3) == [200, 200, 429]
    docker("kill", "--signal=STOP", container)
    until_health(container, "unhealthy")
    docker("kill", "--signal=CONT", container)
    until_health(container, "healthy")


@pytest.mark.parametrize(
    ("options", "command"),
    [(["--entrypoint=/bin/ratelimit"], []), ([], ["/bin/ratelimit"]), ([], [])],
    ids=["as Kubernetes names it", "as Compose names it", "with no command"],
)
def test_it_takes_the_place_of_envoyproxy_ratelimit(engine, image, mounted, options, command):
    (mounted / "shop.yaml").write_text(RULES)
    variables = ["-e", "RUNTIME_ROOT=/data", "-e", "RUNTIME_SUBDIRECTORY=ratelimit"]
    mount = ["-v", f"{mounted}:/data/ratelimit/config:ro"]
    container, address = serve(engine, "--user=65534:65534", *variables, *mount, *options, image, *command)
    assert statuses(f"http://{address}:8080/healthcheck", 1) == [200]
    assert statuses(f"http://{address}:8080/json", 4, "-d", CALL) == [200, 200, 200, 429], logs(container)
