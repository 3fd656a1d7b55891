"""A Cluster of three primaries and three replicas, and the ways to break it."""

from collections.abc import Iterable
from ipaddress import IPv4Address

from engine import Engine, docker, until

NAMES = [f"redis-{number}" for number in range(1, 7)]
SHARDS = 3
SLOTS = 16384
# Those of deploy/compose.
SETTINGS = """--cluster-enabled yes --cluster-require-full-coverage no --cluster-node-timeout 3000
    --maxmemory 128mb --maxmemory-policy volatile-lfu --lfu-decay-time 0 --appendonly yes --protected-mode no"""


class Cluster:
    def __init__(self, engine: Engine, network: str, first_address: IPv4Address) -> None:
        self.engine = engine
        # By address. NET_ADMIN is for the firewall in each container.
        self.nodes = {
            str(first_address + number): engine.start(
                *("--network", network, "--ip", first_address + number, "--network-alias", name),
                *("--cap-add=NET_ADMIN", "--volume=/data", "weir-stand-in/redis", "redis-server", *SETTINGS.split()),
            )
            for number, name in enumerate(NAMES)
        }
        self.dead: set[str] = set()
        until("the nodes run", lambda: all(self.ask(node, "ping") == "PONG" for node in self.nodes))
        members = [f"{node}:6379" for node in self.nodes]
        self.ask(next(iter(self.nodes)), "--cluster", "create", *members, "--cluster-replicas", "1", "--cluster-yes")
        until("the Cluster is up", lambda: all("state:ok" in self.ask(node, "cluster", "info") for node in self.nodes))

    def ask(self, node: str, *words: str) -> str:
        return docker("exec", self.nodes[node], "redis-cli", *words)

    def live(self) -> list[str]:
        return [node for node in self.nodes if node not in self.dead]

    def shard_of(self, hash_tag: str) -> int:
        slot = int(self.ask(self.live()[0], "cluster", "keyslot", f"{{{hash_tag}}}"))
        return slot * SHARDS // SLOTS

    def primary(self, shard: int) -> str:
        middle = (2 * shard + 1) * SLOTS // (2 * SHARDS)
        for line in self.ask(self.live()[0], "cluster", "nodes").splitlines():
            _, address, _, _, _, _, _, _, *ranges = line.split()
            if any(int(slots.split("-")[0]) <= middle <= int(slots.split("-")[-1]) for slots in ranges):
                return address.split(":")[0]
        raise RuntimeError(f"shard {shard} has no primary")

    def until_replicated(self) -> None:
        def has_replica(shard: int) -> bool:
            return "state=online" in self.ask(self.primary(shard), "info", "replication")

        until("each primary has a replica", lambda: all(map(has_replica, range(SHARDS))))

    def kill(self, *nodes: str) -> None:
        docker("kill", *(self.nodes[node] for node in nodes))
        self.dead.update(nodes)

    def revive(self, node: str) -> None:
        docker("start", self.nodes[node])
        until("it answers", lambda: self.ask(node, "ping") == "PONG")
        self.dead.remove(node)

    def cut(self, nodes: Iterable[str], senders: Iterable[IPv4Address]) -> None:
        """Drops their packets both ways, with no word to either end."""
        listed = ", ".join(map(str, senders))
        chains = [
            f"chain {hook} {{ type filter hook {hook} priority 0; ip {side} {{ {listed} }} drop; }};"
            for hook, side in [("input", "saddr"), ("output", "daddr")]
        ]
        for node in nodes:
            docker("exec", self.nodes[node], "nft", f"table ip cut {{ {' '.join(chains)} }}")

    def mend(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            docker("exec", self.nodes[node], "nft", "delete table ip cut")

    def remove(self) -> None:
        """With its data."""
        for container in self.nodes.values():
            self.engine.remove(container)
