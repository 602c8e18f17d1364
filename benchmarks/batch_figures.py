"""Runs a batch with no model in an empty home, and reads each run's figures from its ledger."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpwright.contract.ledger import Candidate, Ledger
from warpwright.contract.settings import Settings
from warpwright.graph.summary import NONE_PASSED
from warpwright.store.store import Store


@dataclass(frozen=True)
class Figures:
    """One cell of one run, in microseconds. `kernel` is our best, delivered or not."""

    kernel: Candidate | None
    ours: float | None
    eager: float | None
    compiled: float | None
    """The faster of `torch.compile`'s default and max-autotune modes."""
    floor: float | None

    @property
    def peer(self) -> float | None:
        return min(filter(None, (self.eager, self.compiled)), default=None)


def run_batch(rows: Sequence[dict[str, Any]], out: Path, jobs: int) -> dict[str, Ledger]:
    """By run name. A second call with the same folder goes on where the first stopped."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "batch.json").write_text(json.dumps(rows))
    command = [sys.executable, "-m", "warpwright", "batch", str(out / "batch.json")]
    command += ["--out", str(out), "--model", "none", "--jobs", str(jobs)]
    home = out / "home"
    subprocess.run(command, env=os.environ | {"WARPWRIGHT_HOME": str(home)}, stdout=sys.stderr)
    return ledgers_in(out)


def ledgers_in(out: Path) -> dict[str, Ledger]:
    store = Store.open(Settings(home=out / "home", database_url=None))
    results = (json.loads(path.read_text()) for path in sorted(out.glob("*/result.json")))
    return {result["name"]: store.ledgers.get(result["id"]) for result in results}


def is_correct(ledger: Ledger) -> bool:
    """A file that calls the reference because no kernel passed does not count."""
    outcome = ledger.outcome
    if outcome is None or outcome.final is None:
        return False
    return outcome.final.verdict.correct and all(c.reason != NONE_PASSED for c in outcome.choices)


def cells(ledger: Ledger) -> list[str]:
    return [cell.label for cell in ledger.setup.contract.cells] if ledger.setup else []


def figures(ledger: Ledger, cell: str, clock: str = "device_us") -> Figures:
    own = [c for c in ledger.candidates if c.correct and not c.exempt and cell in c.timings]
    winner, survey = ledger.winners.get(cell), ledger.survey
    kernel = winner if winner in own else min(own, key=lambda c: c.cost, default=None)
    timed = [peer for peer in survey.baseline.incumbents if cell in peer.timings] if survey else []
    peers = {peer.name: getattr(peer.timings[cell], clock).value for peer in timed}
    timing = kernel.timings.get(cell) if kernel else None
    bound = survey.bounds.get(cell) if survey else None
    return Figures(
        kernel=kernel,
        ours=getattr(timing, clock).value if timing else None,
        eager=peers.pop("eager", None),
        compiled=min(peers.values(), default=None),
        floor=bound.floor_us if bound else None,
    )


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return (
                f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 1000 else f"{value:.0f}"
            )
        return "-" if value is None else str(value)

    print("| " + " | ".join(header) + " |\n|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |")
    print()
