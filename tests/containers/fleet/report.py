"""A run's result, as a table and a chart."""

from collections import Counter
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from fleet.books import Row, is_flooding
from fleet.plan import Phase, Plan
from fleet.traffic import Request

# Each point of the chart is the mean of so many seconds.
STEP = 4


def table(phases: list[Phase], rows: list[Row], requests: list[Request]) -> str:
    """For each limit, the sum of its three flooding clients."""
    lines = [
        "| Phase | Seconds | `split`: admitted | budget | bound | `local`: admitted | budget | bound | Slowest answer |"
    ]
    lines.append("|---" + "|--:" * 8 + "|")
    for phase in phases:
        cells = [phase.name, f"{phase.end - phase.start:.0f}"]
        for limit in ["split", "local"]:
            own = [row for row in rows if row.phase is phase and row.client.limit == limit]
            cells += [f"{sum(getattr(row, figure) for row in own):,.0f}" for figure in ["admitted", "budget", "most"]]
        slowest = max(it.answered - it.sent for it in requests if phase.start <= it.sent < phase.end)
        lines.append(f"| {' | '.join(cells)} | {slowest * 1000:.0f} ms |")
    return "\n".join(lines)


def draw(plan: Plan, phases: list[Phase], requests: list[Request], path: Path) -> None:
    start, steps = phases[0].start, range(int((phases[-1].end - phases[0].start) / STEP))
    admitted = Counter(
        (it.client.limit, it.client.shard, (it.sent - start) // STEP)
        for it in requests
        if it.status == 200 and is_flooding(it.client)
    )
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    charts = figure.subplots(2, sharex=True)
    for chart, limit in zip(charts, ["split", "local"]):
        for shard in range(3):
            rates = [admitted[limit, shard, step] / STEP for step in steps]
            chart.plot(
                [(step + 0.5) * STEP for step in steps], rates, linewidth=1.2, label=f"client on shard {shard + 1}"
            )
        chart.axhline(plan.quota(limit).rate, color="black", linestyle="--", linewidth=1, label="budget")
        chart.set(ylabel=f"fallback = {limit}\nadmitted a second", ylim=(0, None), xlim=(0, len(steps) * STEP))
        for phase in phases[1::2]:
            chart.axvspan(phase.start - start, phase.end - start, color="0.93", zorder=0)
    names = charts[0].secondary_xaxis("top")
    middles = [(phase.start + phase.end) / 2 - start for phase in phases]
    names.set_xticks(middles, [phase.name for phase in phases], rotation=25, ha="left", fontsize=8)
    charts[1].set_xlabel(f"seconds, with {plan.gateways} gateways")
    charts[1].legend(loc="upper left", fontsize=8)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fleet"}):
        figure.savefig(path, metadata={"Date": None})
