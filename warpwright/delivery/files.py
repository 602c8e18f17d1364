"""Write what a run delivers into a folder, and lose nothing that the user keeps there."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Ledger
from warpwright.contract.record import digest
from warpwright.delivery.report import render_report
from warpwright.delivery.result import kernel_files, summarise


class Receipt(BaseModel):
    """The little of a `result.json` that says whose the files beside it are."""

    id: str
    contract_hash: str | None
    files: dict[str, str] = {}


def write_files(ledger: Ledger, out: Path) -> list[Path]:
    """`result.json` and `report.html`, and `kernel.py` once the run has one.

    Gives the new names of the user's own files that were in the way.
    """
    files = kernel_files(ledger)
    files["report.html"] = render_report(ledger)
    files["result.json"] = summarise(ledger).model_dump_json(indent=2) + "\n"
    return write_results(out, files)


def write_results(out: Path, files: Mapping[str, str]) -> list[Path]:
    """An earlier run's files are replaced, unless a kernel has been edited since."""
    earlier = receipt_in(out)

    def is_ours(name: str, held: bytes) -> bool:
        if name == "report.html":
            return " · Warpwright</title>".encode() in held
        return earlier is not None and (
            name == "result.json" or earlier.files.get(name) == digest(held)
        )

    return write_keeping(out, files, is_ours)


def receipt_in(folder: Path) -> Receipt | None:
    with suppress(OSError, ValidationError):
        return Receipt.model_validate_json((folder / "result.json").read_bytes())
    return None


def write_keeping(
    out: Path, files: Mapping[str, str], is_ours: Callable[[str, bytes], bool]
) -> list[Path]:
    """A file in the way that is not ours becomes `NAME.orig`. Gives those new names."""
    kept = []
    with writing_to(out):
        for name, content in files.items():
            held = (out / name).read_bytes() if (out / name).is_file() else None
            if held is None or held == as_bytes(content) or is_ours(name, held):
                continue
            spares = (out / f"{name}.orig{n if n > 1 else ''}" for n in count(1))
            kept.append((out / name).rename(next(s for s in spares if not os.path.lexists(s))))
    write_folder(out, files)
    return kept


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def write_folder(out: Path, files: Mapping[str, str | bytes]) -> None:
    """Each file is replaced whole, so an interruption never leaves half of one."""
    with writing_to(out):
        for name, content in files.items():
            path = out / name
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{path.name}.{os.getpid()}")
            try:
                partial.write_bytes(as_bytes(content))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The files cannot be written to {out}: {error.strerror}.",
            "Nothing is lost; choose another folder with --out.",
        ) from error
