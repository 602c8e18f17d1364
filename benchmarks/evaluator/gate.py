"""How often the gate keeps a kernel against itself, and against one that does 5% more work.

    python benchmarks/evaluator/gate.py [--evaluations 10] [--cells 10] [--jobs 4]

Each evaluation has two fresh workers, and times them on several cells of one size, each with its
own values and rounds. The gate's test of one cell is its whole test of a contract with no other,
so each cell counts as one decision. The kernel takes about 130 us on an H100.
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

from warpwright.contract.contract import Contract, Reference
from warpwright.contract.shapes import Cell
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import EvaluateJob, MachineJob, Rival

RIVALS = {"itself": 1.0, "5% more work": 1.05}
TASK = """
import torch

count = 32_768_000
repeat = 0

class Model(torch.nn.Module):
    def forward(self, a, b):
        return a + b

def get_inputs():
    return [torch.randn(count), torch.randn(count)]
"""
KERNEL = """
import torch
import triton
import triton.language as tl

@triton.jit
def add_kernel(a_ptr, b_ptr, out_ptr, blocks, BLOCK: tl.constexpr):
    index = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + index, tl.load(a_ptr + index) + tl.load(b_ptr + index))

class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out, blocks = torch.empty_like(a), a.numel() // 1024
        add_kernel[(round(blocks * {work}),)](a, b, out, blocks, BLOCK=1024)
        return out
"""


def main(evaluations, cells, jobs):
    with LocalExecutor() as executor, ThreadPoolExecutor(jobs) as pool:
        machine = executor.run(MachineJob())
        print(machine.device, machine.versions)
        repeats = [Cell(overrides={"repeat": number}) for number in range(cells)]
        contract = Contract(reference=Reference(source=TASK), cells=repeats, target=machine.target)
        pair = [
            EvaluateJob(
                contract=contract,
                source=KERNEL.format(work=1.0),
                rivals={cell.label: Rival(source=KERNEL.format(work=work)) for cell in repeats},
            )
            for work in RIVALS.values()
        ]
        gates = []
        for evaluation in pool.map(executor.run, pair * evaluations):
            gates.append(evaluation.gate)
            if len(gates) % len(RIVALS) == 0:
                for place, name in enumerate(RIVALS):
                    report(name, gates[place :: len(RIVALS)])


def report(name, gates):
    gains = [gain.value for gate in gates for gain in gate.cell_gains.values()]
    print(
        f"against {name}: kept {sum(len(gate.wins) for gate in gates)} of {len(gains)}; "
        f"gain {min(gains):.4f} to {max(gains):.4f}, median {statistics.median(gains):.4f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=10)
    parser.add_argument("--cells", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=4, help="evaluations that load side by side")
    main(**vars(parser.parse_args()))
