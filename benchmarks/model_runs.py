"""What a model added to the runs in a home folder, and how many tokens each trial took.

    python benchmarks/model_runs.py HOME [--tokenizer tokenizer.json] [--json]

Speeds are geomeans over a run's shapes, from the device times in its ledger. "Built-in" is what the
run would have delivered without a model: on each shape, the best of the other kernels and the
incumbents. "First" is the first of the model's kernels to pass the judge, as tuned. The result is
what the run delivered, at the host's time if that is longer than the device's.

A trial is one model-written candidate with its repairs and with the intake, design and diagnosis
calls that belong to it. Tokens are counted again with SmolLM2's tokenizer; a model's hidden
reasoning is not in the store, and so not in the count.
"""

import argparse
import json
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tokenizers import Tokenizer

from warpwright.contract.ledger import Candidate, Ledger, ModelCall
from warpwright.contract.settings import Settings
from warpwright.store.store import Store

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Row:
    run: str
    name: str
    language: str
    status: str
    models: list[str]
    diagnoses: int
    best_us: float | None
    over_builtin: float | None
    over_first: float | None
    trial_tokens: list[int]


def measure(ledger: Ledger, calls: Sequence[ModelCall], count: Callable[[str], int]) -> Row:
    written = [c for c in ledger.candidates if c.origin == "model"]
    first = [c for c in written if c.correct and c.timings][:1]
    free = [c for c in ledger.candidates if c.origin != "model"]
    delivered = [c for c in ledger.candidates if is_delivered(ledger, c)]
    best = cost(ledger, delivered, incumbents=True, with_host=True)
    best_written = cost(ledger, [c for c in delivered if c in written] or first, with_host=True)
    # The run's own speed-up is from timings side by side with the incumbent.
    limits = [ratio(cost(ledger, free, incumbents=True), best), ledger.run.speedup]
    return Row(
        run=ledger.run.id,
        name=ledger.run.name,
        language=ledger.setup.language if ledger.setup else "",
        status=ledger.run.status,
        models=sorted({call.model for call in calls}),
        diagnoses=sum(diagnosis.origin == "model" for diagnosis in ledger.diagnoses),
        best_us=best,
        over_builtin=min(filter(None, limits), default=None),
        over_first=ratio(cost(ledger, first), best_written),
        # With --fan-out, a trial that needed a repair enters the ledger after later ones.
        trial_tokens=trial_tokens(sorted(c.number for c in written), calls, count),
    )


def is_delivered(ledger: Ledger, candidate: Candidate) -> bool:
    """Until a run ends, any kernel may be."""
    return not ledger.outcome or any(
        c.candidate == candidate.number for c in ledger.outcome.choices
    )


def cost(
    ledger: Ledger,
    candidates: Sequence[Candidate],
    incumbents: bool = False,
    with_host: bool = False,
) -> float | None:
    """Geomean over the shapes of the best time on each, among kernels that won or were first."""
    if ledger.setup is None or ledger.survey is None:
        return None
    costs = []
    for cell in (cell.label for cell in ledger.setup.contract.cells):
        paired = paired_times(ledger, cell)
        timed = [c for c in candidates if c.number in paired]
        # A candidate that the gate did not confirm may only have been lucky.
        best = [c for c in timed if cell in c.wins][-1:] or timed
        times = [paired[c.number] for c in best]
        if with_host and best and (timing := best[0].timings[cell]).host_bound:
            times = [max(time, timing.cost.value) for time in times]
        if incumbents and (incumbent := ledger.survey.best_incumbent(cell)):
            times.append(incumbent[1].device_us.value)
        if not times:
            return None
        costs.append(min(times))
    return statistics.geometric_mean(costs)


def paired_times(ledger: Ledger, cell: str) -> dict[int, float]:
    """Each time goes by its ratio to the winner that it was timed beside, since a task with random
    lengths has other work in each job."""
    times, leader = {}, None
    for candidate in (c for c in ledger.candidates if c.correct and cell in c.timings):
        own = candidate.timings[cell].device_us.value
        rival = candidate.evaluation.rival_timings.get(cell)
        times[candidate.number] = own * leader / rival.device_us.value if leader and rival else own
        leader = times[candidate.number] if cell in candidate.wins else leader
    return times


def trial_tokens(
    trials: Sequence[int], calls: Sequence[ModelCall], count: Callable[[str], int]
) -> list[int]:
    """A call that led to no finished trial counts towards the last one."""
    totals: Counter[int] = Counter()
    for call in calls if trials else ():
        trial = next((number for number in trials if number >= (call.trial or 0)), trials[-1])
        totals[trial] += count(call.prompt) + count(call.reply)
    return [totals[number] for number in trials]


def ratio(before: float | None, after: float | None) -> float | None:
    return before / after if before and after else None


def summarise(rows: Sequence[Row]) -> dict[str, float | None]:
    tokens = [count for row in rows for count in row.trial_tokens]
    figures: dict[str, float | None] = {"runs": len(rows), "trials": len(tokens)}
    for name in ("over_builtin", "over_first"):
        values = [value for row in rows if (value := getattr(row, name))]
        figures[f"geomean_{name}"] = statistics.geometric_mean(values) if values else None
        figures[f"runs_{name}"] = len(values)
    figures["median_tokens"] = statistics.median(tokens) if tokens else None
    figures["mean_tokens"] = statistics.mean(tokens) if tokens else None
    return figures


def show(rows: Sequence[Row], figures: dict[str, float | None]) -> None:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.2f}".removesuffix(".00")

    print(
        "| task | language | status | best us | over built-in | over first | diagnoses | tokens |"
    )
    print("|---|---|---|--:|--:|--:|--:|---|")
    for row in rows:
        speeds = map(number, (row.best_us, row.over_builtin, row.over_first))
        cells = (row.name[:40], row.language, row.status, *speeds, row.diagnoses, row.trial_tokens)
        print("|", " | ".join(map(str, cells)), "|")
    print(f"\nmodels: {', '.join(sorted({model for row in rows for model in row.models}))}")
    for name, value in figures.items():
        print(f"{name.replace('_', ' ')}: {number(value)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("home", type=Path)
    parser.add_argument("--tokenizer", help=f"a tokenizer.json; default: download {TOKENIZER}'s")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.home / "store.sqlite").is_file():
        parser.error(f"{arguments.home} holds no store")
    file = arguments.tokenizer
    tokenizer = (
        Tokenizer.from_file(file) if file else Tokenizer.from_pretrained(TOKENIZER)
    ).compile()
    store = Store.open(Settings(home=arguments.home, database_url=None))
    rows = [
        measure(store.ledgers.get(run.id), calls, lambda text: len(tokenizer.encode(text).ids))
        for run in reversed(store.runs.page())
        if (calls := store.calls.all(run.id))
    ]
    if arguments.json:
        print(json.dumps({"runs": list(map(asdict, rows)), "summary": summarise(rows)}, indent=2))
    else:
        show(rows, summarise(rows))


if __name__ == "__main__":
    main()
