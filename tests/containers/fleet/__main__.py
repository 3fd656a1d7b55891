"""Runs gateways and a Redis Cluster in containers, breaks them under traffic, and checks the books."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from engine import ROOT, Engine
from fleet import books, report
from fleet.plan import Plan
from fleet.run import UNTIL_FIRING, Run

FULL = Plan(gateways=24, outage=UNTIL_FIRING, calm=10, timeout=0.05)
# Its timeout is so long that a busy machine causes no outage of its own.
SHORT = Plan(gateways=6, outage=6, calm=4, timeout=0.3)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fleet", description=__doc__)
    parser.add_argument("--short", action="store_true", help="6 gateways in place of 24, and brief faults")
    parser.add_argument("--image", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--old-gateway", required=True, type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    plan, output = SHORT if flags.short else FULL, ROOT / "target/fleet"
    output.mkdir(parents=True, exist_ok=True)
    for old in output.iterdir():
        old.unlink()
    # So that these clean up as Ctrl-C does.
    for ending in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, signal.default_int_handler)

    with tempfile.TemporaryDirectory() as files, Engine() as engine:
        Path(files).chmod(0o755)
        run = Run(engine, plan, flags.image, flags.old_gateway, Path(files), output)
        try:
            run.go()
        finally:
            run.gateways.keep_logs()

    requests = run.traffic.requests
    rows = books.rows(plan, run.phases, requests)
    failures = run.failures + books.broken_bounds(rows) + books.wrong_answers(requests)
    result = "\n".join([report.table(run.phases, rows, requests), "", f"{len(requests):,} requests.", *run.notes, ""])
    (output / "result.md").write_text(result)
    report.draw(plan, run.phases, requests, output / "fleet.svg")
    print(f"\n{result}\nThe chart and the gateways' logs are in {output}.")
    for failure in failures:
        print(f"FAILED: {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
