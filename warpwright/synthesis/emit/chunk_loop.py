"""The launcher of a backward pass that loops over chunks of a product's columns."""

from collections.abc import Mapping, Sequence

from warpwright.analysis.sizes import Poly
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.autograd import BackwardHost, Guarded, guarded_lines
from warpwright.synthesis.emit.host import shape_source, value_source
from warpwright.synthesis.emit.kernel import Launch, Setting, Sizes
from warpwright.synthesis.emit.tiling import power_of_two, powers
from warpwright.synthesis.ir.expr import Buffer, working_type
from warpwright.synthesis.ir.program import Step
from warpwright.synthesis.training.chunks import END, WIDTH, ChunkedProgram, ChunkProduct

HEADER = -1
"""The place of the loop's own lines among the launches."""
NARROWEST = 16
SHARES = (8, 16, 32, 4)
"""Into about how many chunks to cut the columns, to start tuning from."""


def chunk_width(columns: Poly, sizes: Sizes, share: int = SHARES[0]) -> int:
    return max(power_of_two(columns.at(sizes)) // share, NARROWEST)


def loop_header(name: str, program: ChunkedProgram, setting: Setting) -> Launch:
    """No kernel, but a knob like any other."""
    columns, widths = text.size(program.columns), {}
    for label, sizes in setting.cells.items():
        widths[label] = [chunk_width(program.columns, sizes, share) for share in SHARES]
    return Launch(
        name,
        host=[
            f"for chunk_start in range(0, {columns}, <CHUNK>):",
            f"    {END.name} = min(chunk_start + <CHUNK>, {columns})",
            f"    {WIDTH.name} = {END.name} - chunk_start",
        ],
        space={"CHUNK": powers(NARROWEST, max(map(max, widths.values())))},
        starts={label: [{"CHUNK": width} for width in own] for label, own in widths.items()},
    )


class ChunkedHost(BackwardHost):
    program: ChunkedProgram

    def guarded_steps(self, launches: Mapping[int, Sequence[str]]) -> list[Guarded]:
        program, loop = self.program, self.program.loop
        plain = [
            (self.test_of(step), [] if at in loop else self.step_lines(at, launches))
            for at, step in enumerate(program.steps)
        ]
        opening: list[Guarded] = []
        body: list[Guarded] = []
        closing: list[Guarded] = []
        outer = plain[loop.start][0]
        for at in loop:
            step, test = program.steps[at], plain[at][0]
            for buffer in sorted(step.writes, key=lambda buffer: buffer.name):
                if _accumulates(step):
                    wide = f"dtype=torch.{working_type(buffer.dtype)}, device=device"
                    zeros = f"torch.zeros({shape_source(buffer.shape)}, {wide})"
                    opening.append((test, [f"{buffer.name} = {zeros}"]))
                    closing.append(
                        (test, [f"{buffer.name} = {buffer.name}.to(torch.{buffer.dtype})"])
                    )
                elif not _is_chunk(buffer):
                    opening.append((test, [f"{buffer.name} = {self.allocation(buffer, step)}"]))
            body.append((test * (test != outer), self._in_loop(step, launches.get(at, ()))))
        chunks = {b.name for at in loop for b in program.steps[at].writes if _is_chunk(b)}
        body.append(("", [f"{' = '.join(sorted(chunks))} = None  # freed before the next is made"]))
        inside = [f"    {line}" for line in guarded_lines(body)]
        repeated = (outer, [*launches[HEADER], *inside])
        return [*plain[: loop.start], *opening, repeated, *closing, *plain[loop.stop :]]

    def _in_loop(self, step: Step, launch: Sequence[str]) -> list[str]:
        if isinstance(step, ChunkProduct):
            return [_product(step)]
        chunks = sorted(filter(_is_chunk, step.writes), key=lambda buffer: buffer.name)
        return [*(f"{chunk.name} = {self.allocation(chunk, step)}" for chunk in chunks), *launch]


def _accumulates(step: Step) -> bool:
    return isinstance(step, ChunkProduct) and step.accumulates


def _is_chunk(buffer: Buffer) -> bool:
    return WIDTH.poly in buffer.shape


def _product(call: ChunkProduct) -> str:
    (result,) = call.writes
    operands = ", ".join(map(_cut, map(value_source, call.args), call.cuts))
    if call.accumulates:
        return f"_add_product({result.name}, {operands})"
    return f"torch.mm({operands}, out={_cut(result.name, call.result_cut)})"


def _cut(source: str, axis: int | None) -> str:
    return source if axis is None else f"{source}[{'..., ' * bool(axis)}chunk_start:{END.name}]"
