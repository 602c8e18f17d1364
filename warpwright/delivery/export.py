"""Export a finished run: as a package, or as a solution to the benchmark that set its task."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Ledger
from warpwright.contract.record import Record
from warpwright.delivery.files import as_bytes, write_folder, writing_to
from warpwright.delivery.formats.solutions import solution_files
from warpwright.delivery.package import default_name, package_files
from warpwright.delivery.wording import title

Form = Literal["package", "solution"]


class Export(Record):
    run: str
    form: Form
    name: str
    folder: Path
    files: tuple[str, ...]


def export(
    ledger: Ledger,
    blobs: Callable[[str], bytes],
    out: Path | None = None,
    form: Form | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> Export:
    """With no `form`, a benchmark's task gives a solution and any other a package."""
    run, setup, outcome, benchmark = (
        ledger.run,
        ledger.setup,
        ledger.outcome,
        ledger.request.benchmark,
    )
    if setup is None or outcome is None:
        raise InputError(
            f"Run {run.id} has delivered no kernel: it is {run.status}.", "Export one that is done."
        )
    if outcome.final is None or not outcome.final.verdict.correct:
        raise InputError(
            f"The kernel of run {run.id} did not pass its checks.", "Export one that did."
        )
    form = form or ("solution" if benchmark else "package")
    name = name or default_name(title(ledger))
    files: Mapping[str, str | bytes]
    if form == "package":
        files = package_files(name, setup, outcome, blobs)
    elif benchmark:
        files = solution_files(benchmark, setup, outcome)
    else:
        raise InputError(
            f"The task of run {run.id} came from no benchmark.", "Export it as a package."
        )
    folder = out or Path(name)
    if not overwrite and (lost := _changed(folder, files)):
        raise InputError(
            f"{folder / lost} exists, and differs from what would be written.",
            "Choose another folder with --out, or replace it with --force.",
        )
    write_folder(folder, files)
    return Export(run=run.id, form=form, name=name, folder=folder, files=tuple(sorted(files)))


def _changed(folder: Path, files: Mapping[str, str | bytes]) -> str | None:
    with writing_to(folder):
        for name, content in files.items():
            if (folder / name).is_file() and (folder / name).read_bytes() != as_bytes(content):
                return name
    return None
