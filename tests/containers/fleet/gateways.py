"""The gateways, each on the clients' network and on Redis's."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from engine import CONFINED, Engine, docker, get, inspect, logs, until

PROGRAM = "/usr/local/bin/weir-gateway"
# Addresses below this one are for the other containers.
FIRST = 100

Network = tuple[str, IPv4Network]


@dataclass
class Gateways:
    engine: Engine
    image: str
    front: Network
    back: Network
    config: Path
    count: int
    logs: Path

    def __post_init__(self) -> None:
        self.containers: dict[int, str] = {}

    def address(self, number: int) -> IPv4Address:
        return self.front[1][FIRST + number]

    def address_for_redis(self, number: int) -> IPv4Address:
        return self.back[1][FIRST + number]

    def start(self, number: int, program: Path | None = None) -> None:
        """With `program`, that runs in place of the image's own."""
        container = self.engine.create(
            *CONFINED,
            # Two dozen health checks would take a good part of a small machine.
            "--no-healthcheck",
            *("--network", self.front[0], "--ip", self.address(number), "--network-alias", "gateway"),
            *("-e", "WEIR_SECRET=the-secret-of-the-fleet-test", "-v", f"{self.config}:/etc/weir:ro"),
            *(["-v", f"{program}:{PROGRAM}:ro"] if program else []),
            *(self.image, "--config", "/etc/weir/weir.toml"),
        )
        docker("network", "connect", "--ip", self.address_for_redis(number), self.back[0], container)
        self.containers[number] = docker("start", container)
        until(f"gateway {number} is healthy", lambda: get(f"http://{self.address(number)}:9090/healthz"))

    def stop(self, number: int) -> None:
        container = self.containers.pop(number)
        docker("stop", "--time=30", container)
        self.keep_log(number, container)
        if code := inspect(container)["State"]["ExitCode"]:
            raise RuntimeError(f"gateway {number} exited with {code}")
        self.engine.remove(container)

    def keep_logs(self) -> None:
        for number, container in self.containers.items():
            self.keep_log(number, container)

    def keep_log(self, number: int, container: str) -> None:
        with (self.logs / f"gateway-{number}.log").open("a") as log:
            log.write(logs(container))

    def command(self, name: str, *words: str) -> str:
        return docker("exec", self.containers[0], PROGRAM, name, "--config", "/etc/weir/weir.toml", *words)
