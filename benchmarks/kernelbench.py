"""KernelBench levels 1 and 2, unchanged and at full size, with no model.

    python benchmarks/kernelbench.py FOLDER [--every 5] [--jobs N] [--out DIR] [--tf32 RULE]
    python benchmarks/kernelbench.py FOLDER --load

FOLDER holds `level1` and `level2` of https://github.com/ScalingIntelligence/KernelBench (MIT).
`--load` only makes a contract of each file, which needs no GPU.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean, median
from typing import get_args

from batch_figures import figures, is_correct, print_table, ratio, run_batch

from warpwright.contract.contract import Contract, Reference, Tf32, Tolerance
from warpwright.contract.errors import WarpwrightError
from warpwright.contract.ledger import Ledger
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import DescribeJob

CLEAR_WIN = 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("out/kernelbench"))
    parser.add_argument("--tf32", choices=get_args(Tf32), default=Tolerance().tf32)
    parser.add_argument("--load", action="store_true")
    args = parser.parse_args()

    problems = {
        f"{path.parent.name}_{int(path.name.partition('_')[0]):03}": path.resolve()
        for path in args.folder.glob("level[12]/*.py")
    }
    if not problems:
        parser.error(f"{args.folder} holds no level1 or level2 folder")
    if args.load:
        load(problems)
        return
    rows = [
        {"name": name, "task": str(path), "tolerance": f"tf32={args.tf32}"}
        for name, path in sorted(problems.items())
        if int(name[-3:]) % args.every == 0
    ]
    report(run_batch(rows, args.out, args.jobs), len(rows))


def report(ledgers: dict[str, Ledger], problems: int) -> None:
    """A run that failed has no ledger here, and still counts among the problems."""
    found = {name: figures(run, "default") for name, run in ledgers.items()}
    print_table(
        ["problem", "eager", "compile", "ours", "best peer / ours", "correct", "s"],
        [
            [
                *(name, f.eager, f.compiled, f.ours, ratio(f.peer, f.ours)),
                *(is_correct(ledgers[name]), round(ledgers[name].seconds)),
            ]
            for name, f in found.items()
        ],
    )
    correct = [run for run in ledgers.values() if is_correct(run)]
    print(f"correct: {len(correct)} of {problems}")
    own = sum(any(c.correct and not c.exempt for c in run.candidates) for run in correct)
    print(f"with a correct generated kernel: {own}")
    for peer, ratios in {
        "torch.compile": [ratio(f.compiled, f.ours) for f in found.values()],
        "the best peer": [ratio(f.peer, f.ours) for f in found.values()],
    }.items():
        if gains := list(filter(None, ratios)):
            wins = sum(gain >= CLEAR_WIN for gain in gains)
            print(f"over {peer}: {wins} of {len(gains)} by {CLEAR_WIN}x or more", end=", ")
            print(f"geomean {geometric_mean(gains):.2f}")
    if correct:
        print(f"median run: {median(run.seconds for run in correct):.0f} s")


def load(problems: dict[str, Path]) -> None:
    loaded = 0
    with LocalExecutor() as executor:
        for name, path in sorted(problems.items()):
            try:
                executor.run(
                    DescribeJob(contract=Contract(reference=Reference(source=path.read_text())))
                )
                loaded += 1
            except WarpwrightError as error:
                print(f"{name}: {error}", flush=True)
    print(f"{loaded} of {len(problems)} load into a contract")


if __name__ == "__main__":
    main()
