"""A batch in the terminal: its progress, its summary, and its exit code."""

import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from warpwright.cli.output import console, table
from warpwright.cli.session import Interrupted
from warpwright.contract.errors import AnswerNeeded, InputError, WarpwrightError
from warpwright.contract.ledger import FINISHED
from warpwright.service.batches.comparison import RowChange
from warpwright.service.batches.summary import BatchSummary, RowSummary

HEADERS = (">line", "name", "status", ">speed-up", ">time", ">trials", ">tokens", "outcome")


def show_progress(summaries: Generator[BatchSummary, None, None]) -> BatchSummary:
    """A bar on a terminal, and a line for each row as it ends. Returns the last summary."""
    errors = console(stderr=True)
    running = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), running)
    bar = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    task = bar.add_task("")
    told: set[str] = set()
    with interruptible(), bar, closing(summaries):
        for summary in summaries:
            for row in summary.rows:
                if row.status in FINISHED and row.name not in told:
                    told.add(row.name)
                    place = f"[{len(told)}/{len(summary.rows)}] line {row.line}, {row.name}"
                    errors.print(f"{place}: {row.status}. {printable(row.message)}")
            names = ", ".join(row.name for row in summary.rows if row.status == "running")
            bar.update(task, total=len(summary.rows), completed=len(told), description=names[:60])
    return summary


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM, as `timeout` and schedulers send it, ends a batch as tidily as Ctrl-C."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        mend = "Give the same command again to go on."
        raise Interrupted("Interrupted. Every finished step is kept.", mend) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def show_summary(summary: BatchSummary, changes: Sequence[RowChange], out: Path) -> None:
    output = console()
    output.print(table(HEADERS, map(_cells, summary.rows)))
    tally = ", ".join(f"{count} {status}" for status, count in summary.counts.items() if count)
    timed = f"; geomean speed-up {summary.speedup:.2f}x" if summary.speedup else "; not timed"
    output.print(f"\n{tally}{timed}. Results are in {out}.")
    if summary.ignored_columns:
        output.print(f"Ignored columns: {printable(', '.join(summary.ignored_columns))}.")
    if summary.counts["waiting"]:
        output.print(
            "`warpwright answer` lists the open prompts, and the runs that need their GPU. "
            "Then give this command again."
        )
    if changes:
        rows = (
            (c.name, c.change, f"{c.ratio - 1:+.1%}" if c.ratio else "", printable(c.reason))
            for c in changes
        )
        output.print()
        output.print(table(("name", "against the earlier batch", ">cost", "why"), rows))


def exit_code(summary: BatchSummary, changes: Sequence[RowChange]) -> int:
    if summary.counts["waiting"]:
        return AnswerNeeded.exit_code
    if not any(row.run for row in summary.rows):
        return InputError.exit_code
    if summary.counts["done"] < len(summary.rows) or any(c.is_regression for c in changes):
        return WarpwrightError.exit_code
    return 0


def _cells(row: RowSummary) -> tuple[str, ...]:
    return (
        str(row.line),
        row.name,
        row.status,
        f"{row.speedup:.2f}x" if row.speedup else "",
        f"{row.time_us:,.1f} µs" if row.time_us else "",
        "" if row.trials is None else str(row.trials),
        f"{row.tokens:,}" if row.tokens else "",
        printable(row.message),
    )


def printable(text: str) -> str:
    """A row's text must not move the cursor or colour the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
