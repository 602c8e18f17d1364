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
    ledgers = run_batch(rows, args.out, args.jobs)
    table, gains = [], []
    for name, run in ledgers.items():
        f = figures(run, "default")
        gains += [gain] if (gain := ratio(f.compiled, f.ours)) else []
        table.append([name, f.eager, f.compiled, f.ours, gain, is_correct(run), round(run.seconds)])
    print_table(["problem", "eager", "compile", "ours", "compile / ours", "correct", "s"], table)
    correct = [run for run in ledgers.values() if is_correct(run)]
    print(f"correct: {len(correct)} of {len(rows)}")
    own = sum(any(c.correct and not c.exempt for c in run.candidates) for run in correct)
    print(f"with a correct generated kernel: {own}")
    if gains:
        wins = sum(gain >= CLEAR_WIN for gain in gains)
        print(f"generated kernels {CLEAR_WIN}x over torch.compile: {wins}")
        print(f"geomean of the {len(gains)} generated kernels: {geometric_mean(gains):.2f}")
        print(f"median run: {median(run.seconds for run in ledgers.values()):.0f} s")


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
