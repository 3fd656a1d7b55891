"""A run's size, its limits, and what each of its phases does to Redis."""

from dataclasses import dataclass, field

from fleet.redis_cluster import NAMES

# The monthly quota of the client who uses part of it before the upgrade.
CARRIED = 50


@dataclass(frozen=True)
class Quota:
    rate: float
    burst: int


@dataclass(frozen=True)
class Plan:
    gateways: int
    # In seconds: each outage, each stretch without one, and a request's wait for Redis.
    outage: float
    calm: float
    timeout: float

    def quota(self, limit: str) -> Quota:
        """Under `split` each gateway has half a request a second, and room for two."""
        return {"local": Quota(1, 5), "split": Quota(self.gateways // 2, 2 * self.gateways)}[limit]

    def recovery(self) -> float:
        """How soon Redis must decide again, once it can."""
        return max(2, 10 * self.timeout)

    def config(self) -> str:
        limits = {name: f"rate = '{self.quota(name).rate}/s'\nburst = {self.quota(name).burst}\nfallback = '{name}'"
                  for name in ["local", "split"]}  # fmt: skip
        limits |= {"counted": "rate = '1000000/month'", "carried": f"rate = '{CARRIED}/month'"}
        return "\n".join(
            [
                "listen = '0.0.0.0:8080'\nadmin = '0.0.0.0:9090'\nupstream = 'http://app'",
                "server.workers = 1\nproxy.preserve_host = false",
                f"[redis]\nurls = {[f'redis://{name}' for name in NAMES]}\ntimeout = '{self.timeout * 1000:.0f}ms'",
                *(f"[[limit]]\nname = '{name}'\npaths = ['/{name}']\nkey = 'header:client'\n{rest}"
                  for name, rest in limits.items()),
            ]
        )  # fmt: skip


@dataclass
class Phase:
    name: str
    start: float
    end: float = 0
    # So many gateways were without these shards for so many seconds, recovery included.
    gateways: int = 0
    shards: list[int] = field(default_factory=list)
    outage: float = 0
    # How long it took to kill what was killed.
    killing: float = 0
    loses_data: bool = False
    has_two_releases: bool = False
