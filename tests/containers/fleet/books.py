"""Holding the record of requests against the promises of docs/guarantees.md, from both sides."""

from collections import Counter
from dataclasses import dataclass

from fleet.plan import Phase, Plan
from fleet.traffic import Client, Request


@dataclass(frozen=True)
class Row:
    """One flooding client in one phase."""

    phase: Phase
    client: Client
    sent: int
    admitted: int
    budget: float
    least: float
    most: float


def is_flooding(client: Client) -> bool:
    return client.name.startswith("flood")


def upper_bound(plan: Plan, phase: Phase, client: Client, seconds: float) -> float:
    quota = plan.quota(client.limit)
    exact = quota.burst + quota.rate * seconds
    if phase.has_two_releases:
        return 2 * exact
    if client.shard not in phase.shards:
        return exact
    lost = quota.burst if phase.loses_data else 0
    outage = phase.outage + 2 * plan.timeout
    if client.limit == "local":
        # Redis gives nothing meanwhile if all are cut off. Each last saw less than one token left.
        return (
            exact + lost + (phase.gateways - (phase.gateways == plan.gateways)) * quota.rate * outage + phase.gateways
        )
    if phase.gateways == plan.gateways:
        return 1.1 * exact + lost
    return exact + 1.1 * phase.gateways / plan.gateways * (quota.burst + quota.rate * outage)


def rows(plan: Plan, phases: list[Phase], requests: list[Request]) -> list[Row]:
    found = []
    clients = sorted(filter(is_flooding, {request.client for request in requests}), key=lambda it: (it.limit, it.shard))
    for phase in phases:
        for client in clients:
            own = [it for it in requests if it.client == client and phase.start <= it.sent < phase.end]
            # They were decided between the phase's start and the last answer.
            most = upper_bound(plan, phase, client, max(it.answered for it in own) - phase.start)
            budget = plan.quota(client.limit).rate * (phase.end - phase.start)
            admitted = sum(it.status == 200 for it in own)
            # A token may be on its way at each end.
            found.append(Row(phase, client, len(own), admitted, budget, 0.95 * budget - 2, most))
    return found


def broken_bounds(all_rows: list[Row]) -> list[str]:
    return [
        f"{row.phase.name}: {row.client.name} had {row.admitted} admitted, not {row.least:.0f} to {row.most:.0f}"
        for row in all_rows
        if not row.least <= row.admitted <= row.most
    ]


def wrong_answers(requests: list[Request]) -> list[str]:
    """Every request is answered. A client within its quota is always served, and a blocked one never."""
    allowed = {"flood": [200, 429], "carried": [200, 429], "polite": [200], "counted": [200], "blocked": [403]}
    wrong = Counter(
        (it.client.name, it.status) for it in requests if it.status not in allowed[it.client.name.split("-")[0]]
    )
    return [f"{name} was answered {status} {times} times" for (name, status), times in wrong.items()]


def served(requests: list[Request]) -> Counter[str]:
    return Counter(request.client.name for request in requests if request.status == 200)


def in_doubt(plan: Plan, phases: list[Phase], requests: list[Request], client: Client) -> int:
    """The client's checks that were on a link to its shard when that broke: at a kill, or by hanging in an outage."""

    def is_in_doubt(request: Request, phase: Phase) -> bool:
        has_hung = request.answered - request.sent >= plan.timeout
        return phase.start <= request.answered and request.sent <= phase.start + (phase.outage if has_hung else phase.killing)

    broken = [phase for phase in phases if client.shard in phase.shards]
    return sum(any(is_in_doubt(it, phase) for phase in broken) for it in requests if it.client == client)
