"""Containers and networks that are removed again, by their ids, however a run ends."""

import json
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, TypeVar
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).parents[2]
# As the chart and Compose run it.
CONFINED = ("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges")

T = TypeVar("T")


def run(*command: object, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, env=env, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def docker(*words: object) -> str:
    return run("docker", *words)


def inspect(name: str) -> Any:
    return json.loads(docker("inspect", name))[0]


def logs(container: str) -> str:
    command = ["docker", "logs", container]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout


def get(url: str) -> str:
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return str(response.read().decode())


def until(what: str, attempt: Callable[[], T | None], seconds: float = 120) -> T:
    """The first result that is true. A failed connection or command counts as false."""
    end, cause = time.monotonic() + seconds, None
    while time.monotonic() < end:
        try:
            if result := attempt():
                return result
        except (OSError, RuntimeError) as error:
            cause = error
        time.sleep(0.1)
    raise TimeoutError(f"after {seconds} s it is still not so that {what}") from cause


class Engine(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.containers: set[str] = set()

    def network(self) -> tuple[str, IPv4Network]:
        """One with no way out. Docker takes fixed addresses only on a given subnet, so it first picks a free one."""
        name = f"weir-{time.time_ns()}"
        probe = docker("network", "create", "--internal", name)
        subnet = inspect(probe)["IPAM"]["Config"][0]["Subnet"]
        docker("network", "rm", probe)
        network = docker("network", "create", "--internal", "--subnet", subnet, name)
        self.callback(docker, "network", "rm", network)
        return name, IPv4Network(subnet)

    def create(self, *words: object) -> str:
        container = docker("create", "--pull=never", *words)
        self.containers.add(container)
        self.callback(self.remove, container)
        return container

    def start(self, *words: object) -> str:
        return docker("start", self.create(*words))

    def remove(self, container: str) -> None:
        if container in self.containers:
            self.containers.remove(container)
            docker("rm", "--force", "--volumes", container)
