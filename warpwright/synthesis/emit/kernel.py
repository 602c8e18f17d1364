"""A finished kernel: its source, its launch, and what may be tuned."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from warpwright.analysis.devices import Device
from warpwright.contract.candidate import Point
from warpwright.synthesis.emit.body import Body, pointer
from warpwright.synthesis.ir.expr import Buffer

Sizes = Mapping[str, int]
Knob = bool | int
LAUNCH_OPTIONS = ("num_warps", "num_stages", "maxnreg", "enable_fp_fusion")


@dataclass(frozen=True)
class Setting:
    """What the schedules know of the contract and the card."""

    cells: Mapping[str, Sizes]
    """The symbols' values by cell label. The first cell decides a kernel's structure."""
    device: Device
    multiprocessors: int
    may_cooperate: bool = True
    """Cooperating programs use atomics, and one that gives up waiting sums in another order."""

    @property
    def warps(self) -> list[Knob]:
        most = self.device.max_threads_per_block // self.device.wave_size
        return [1 << bits for bits in range(most.bit_length())]

    @property
    def sizes(self) -> Sizes:
        return next(iter(self.cells.values()))


@dataclass
class Launch:
    """The kernels of one stage. In `host`, a knob is spelled `<NAME>`."""

    name: str
    kernels: list[str] = field(default_factory=list)
    host: list[str] = field(default_factory=list)
    space: dict[str, list[Knob]] = field(default_factory=dict)
    starts: dict[str, list[Point]] = field(default_factory=dict)
    guards: list[str] = field(default_factory=list)
    """Conditions on the symbols under which the launch is valid."""

    descriptors: dict[str, str] = field(default_factory=dict)
    """The tensor descriptors that its kernels take, as the host builds them."""
    aligned: set[Buffer] = field(default_factory=set)
    """Buffers that must begin on a 16-byte boundary."""
    derived: dict[str, str] = field(default_factory=dict)
    """Constants and launch options that are not tuned, such as a block that follows a free size."""
    settled: bool = False

    def on_host(self, block: str) -> str:
        """The length of a block, or of a part of one, as the host spells it."""
        return re.sub(r"[A-Z_]+", lambda name: self.derived.get(name[0], f"<{name[0]}>"), block)

    def settle(self) -> None:
        """Keep each cell's first guess, and leave the tuner no other values."""
        self.starts = {label: points[:1] for label, points in self.starts.items()}
        self.settled = True

    def add(
        self,
        body: Body,
        summary: str,
        grid: str,
        symbols: Iterable[str],
        arguments: Mapping[str, str] | None = None,
        constants: Mapping[str, str] | None = None,
        suffix: str = "kernel",
    ) -> None:
        """Wrap a body in a function and launch it. Arguments that it never names are left out."""
        source = "\n".join(_without_unused(body.lines))
        words = set(re.findall(r"\w+", source))
        if "_to_tf32" in words:  # the caller may have forbidden it since
            self.guards.append("torch.backends.cudnn.allow_tf32")
        passed = (
            self.descriptors | {pointer(b): b.name for b in body.buffers} | dict(arguments or {})
        )
        written = {name for name in passed if re.search(rf"store\({name}\b|{name}\.store", source)}
        order = [*sorted(passed, key=written.__contains__), *symbols]
        passed = {name: passed.get(name, name) for name in order if name in words}
        fixed = {knob: f"<{knob}>" for knob in self.space} | self.derived | dict(constants or {})
        options = {name: fixed.pop(name) for name in LAUNCH_OPTIONS if name in fixed}
        fixed = {name: value for name, value in fixed.items() if name in words}

        name = f"{self.name}_{suffix}"
        parameters = [*passed, *(f"{constant}: tl.constexpr" for constant in fixed)]
        header = f"def {name}({', '.join(parameters)}):"
        self.kernels.append(f'@triton.jit\n{header}\n    """{summary}"""\n{source}')
        keywords = [f"{key}={value}" for key, value in (fixed | options).items()]
        self.host.append(f"grid = ({grid},)")
        self.host.append(f"{name}[grid]({', '.join([*passed.values(), *keywords])})")


def _without_unused(lines: Sequence[str]) -> list[str]:
    """Schedules define every index of a tile, though a descriptor needs only its corner."""
    kept: list[str] = []
    read: set[str] = set()
    for line in reversed(lines):
        definition = re.match(
            r"\s*(\w+) = ([^(]*tl\.arange.*|\w+ < .*|.*\b(?:pixel|rest)\d*\b.*)", line
        )
        if not definition or definition[1] in read:
            read.update(re.findall(r"\w+", definition[2] if definition else line))
            kept.append(line)
    return kept[::-1]
