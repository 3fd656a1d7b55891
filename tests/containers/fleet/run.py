"""One run: the fleet is started on the last release, and put through each phase under traffic."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from engine import Engine, docker, until
from fleet import books
from fleet.gateways import Gateways
from fleet.plan import CARRIED, Phase, Plan
from fleet.prometheus import Prometheus
from fleet.redis_cluster import SHARDS, Cluster
from fleet.traffic import Client, Traffic

APP = """
log_format clients $http_client;
server { listen 80; server_name app; access_log /tmp/served clients; return 200; }
"""
# How long the alerts on an open breaker and on lost gateways stay pending, and some scrapes more.
UNTIL_FIRING = 75
# The others go by traffic, which is a flood from the start.
WATCHED = {"WeirBreakerOpen", "WeirRedisLostData", "WeirGatewaysGone", "WeirReloadFailed"}


class Run:
    def __init__(self, engine: Engine, plan: Plan, image: str, old_program: Path, files: Path, output: Path) -> None:
        self.engine, self.plan = engine, plan
        self.phases: list[Phase] = []
        self.failures: list[str] = []
        self.notes: list[str] = []

        front, self.back = engine.network(), engine.network()
        (files / "weir.toml").write_text(plan.config())
        (files / "app.conf").write_text(APP)
        self.cluster = Cluster(engine, self.back[0], self.back[1][11])
        self.app = engine.start(
            *("--network", front[0], "--ip", front[1][10], "--network-alias", "app", "--tmpfs=/tmp"),
            *("-v", f"{files}/app.conf:/etc/nginx/conf.d/app.conf:ro", "weir-stand-in/app"),
        )
        self.prometheus = Prometheus(engine, front[0], front[1][11], files)
        self.gateways = Gateways(engine, image, front, self.back, files, plan.gateways, output)
        for number in range(plan.gateways):
            self.gateways.start(number, old_program)
        self.traffic = Traffic([str(self.gateways.address(number)) for number in range(plan.gateways)])
        self.cluster.until_replicated()
        until("Prometheus sees them all", lambda: self.prometheus.targets() == plan.gateways)

    def go(self) -> None:
        count = self.plan.gateways
        # Each gateway is sent twice what its local bucket refills, and three times its share.
        steady = self.on_each_shard("flood-local", "local", 2 * count)
        steady += self.on_each_shard("flood-split", "split", 1.5 * count)
        steady += self.on_each_shard("polite", "split", count / 4)
        counted = self.on_each_shard("counted", "counted", count / 4)
        carried = Client("carried", "carried", 50, 0)
        before = self.traffic.send(carried, 30)
        self.gateways.command("block", "counted", "blocked", "--for", "1h")
        time.sleep(3)

        self.traffic.add([*steady, Client("counted", "blocked", count / 4, 0)])
        try:
            self.upgrade()
            after = self.traffic.send(carried, CARRIED)
            self.expect(before + after == CARRIED, f"a quota of {CARRIED} admitted {before} and then {after} more")
            self.traffic.add(counted)
            with self.phase("No fault"):
                pass
            early = self.prometheus.ever("pending|firing") & WATCHED
            self.expect(not early, f"with no fault so far, these alerts were raised: {early}")
            self.kill_a_primary()
            self.cut("A third of the gateways cut off", range(count // 3), list(range(SHARDS)))
            self.cut("One shard cut off", range(count), [1])
            self.replace_redis()
            with self.phase("Each gateway restarted"):
                self.restart_in_turn()
            self.expect(self.traffic.send(carried, 10) == 0, "a used-up quota came back")
        finally:
            self.traffic.stop()
        self.check_counts(counted)
        self.stop_all()

    def on_each_shard(self, kind: str, limit: str, per_second: float) -> list[Client]:
        found: dict[int, Client] = {}
        for number in itertools.count():
            name = f"{kind}-{number}"
            shard = self.cluster.shard_of(self.figure(limit, name, "client"))
            found.setdefault(shard, Client(limit, name, per_second, shard))
            if len(found) == SHARDS:
                break
        return list(found.values())

    def figure(self, limit: str, client: str, name: str) -> str:
        lines = self.gateways.command("inspect", limit, client).splitlines()
        return dict(line.split(": ", 1) for line in lines)[name]

    @contextmanager
    def phase(self, name: str) -> Iterator[Phase]:
        """It ends with a calm stretch, so that what a fault leaves behind is in its own books."""
        print(name, flush=True)
        phase = Phase(name, time.monotonic())
        yield phase
        phase.outage = time.monotonic() - phase.start + self.plan.recovery()
        time.sleep(self.plan.recovery() + self.plan.calm)
        phase.end = time.monotonic()
        self.phases.append(phase)

    def expect(self, holds: bool, failure: str) -> None:
        if not holds:
            self.failures.append(failure)

    def last_out(self, alert: str, since: float) -> None:
        """Waits for an outage's end. Its alert must be firing by then, or in a short run pending."""
        time.sleep(max(0, since + self.plan.outage - time.monotonic()))
        states = "firing" if self.plan.outage >= UNTIL_FIRING else "pending|firing"
        until(f"{alert} is {states}", lambda: alert in self.prometheus.alerts(states), 30)

    def upgrade(self) -> None:
        with self.phase("The last release"):
            pass
        with self.phase("Upgraded in turn") as phase:
            phase.has_two_releases = True
            self.restart_in_turn()

    def restart_in_turn(self) -> None:
        for number in range(self.plan.gateways):
            with self.traffic.without(number):
                self.gateways.stop(number)
                self.gateways.start(number)

    def kill_a_primary(self) -> None:
        victim = self.cluster.primary(0)
        with self.phase("A primary killed") as phase:
            phase.gateways, phase.shards = self.plan.gateways, [0]
            self.cluster.kill(victim)
            phase.killing = time.monotonic() - phase.start
            until("its replica takes over", lambda: self.cluster.primary(0) != victim)
        self.cluster.revive(victim)
        self.cluster.until_replicated()

    def cut(self, name: str, gateways: range, shards: list[int]) -> None:
        nodes = self.cluster.live() if len(shards) == SHARDS else list(map(self.cluster.primary, shards))
        with self.phase(name) as phase:
            phase.gateways, phase.shards = len(gateways), shards
            self.cluster.cut(nodes, map(self.gateways.address_for_redis, gateways))
            self.last_out("WeirBreakerOpen", phase.start)
            self.cluster.mend(nodes)
        until("the alert ends", lambda: "WeirBreakerOpen" not in self.prometheus.alerts())

    def replace_redis(self) -> None:
        with self.phase("Redis back empty, on new addresses") as phase:
            phase.gateways, phase.shards, phase.loses_data = self.plan.gateways, list(range(SHARDS)), True
            self.cluster.kill(*self.cluster.live())
            phase.killing = time.monotonic() - phase.start
            self.cluster.remove()
            self.last_out("WeirBreakerOpen", phase.start)
            self.cluster = Cluster(self.engine, self.back[0], self.back[1][21])
        until("only the loss is alerted", lambda: self.prometheus.alerts() & WATCHED == {"WeirRedisLostData"})

    def check_counts(self, counted: list[Client]) -> None:
        requests = self.traffic.requests
        served = books.served(requests)
        reached = Counter(docker("exec", self.app, "cat", "/tmp/served").split())
        self.expect(reached == served, f"the app saw {reached}, and the clients {served}")
        for client in counted:
            stored = int(self.figure(client.limit, client.name, "used"))
            doubt = books.in_doubt(self.plan, self.phases, requests, client)
            note = f"Shard {client.shard + 1}: {served[client.name]} served, {stored} counted, {doubt} in doubt."
            self.notes.append(note)
            self.expect(abs(stored - served[client.name]) <= doubt, note)

    def stop_all(self) -> None:
        for number in range(self.plan.gateways):
            self.gateways.stop(number)
        self.last_out("WeirGatewaysGone", time.monotonic())
        fired = sorted(self.prometheus.ever("firing"))
        self.notes.append(f"Alerts that fired: {', '.join(fired)}.")
