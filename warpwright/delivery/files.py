"""Write what a run delivers into a folder."""

import os
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Ledger
from warpwright.contract.text import decode
from warpwright.delivery.report import render_report
from warpwright.delivery.result import summarise
from warpwright.tools.start.returned_cuda import cuda_files

_KERNELS = ("kernel.py", "kernel.cu")


def write_files(ledger: Ledger, out: Path) -> list[Path]:
    """`result.json` and `report.html`, and `kernel.py` once the run has one.

    Gives the new names of the user's own files that were in the way.
    """
    files = {"kernel.py": ledger.outcome.source} if ledger.outcome else {}
    files["result.json"] = summarise(ledger).model_dump_json(indent=2) + "\n"
    files["report.html"] = render_report(ledger)
    request = ledger.request
    given = (request.start_from, request.reference and request.reference.source)
    return write_results(out, files | cuda_files(ledger), given)


def write_results(out: Path, files: Mapping[str, str], given: Container[object] = ()) -> list[Path]:
    """An earlier run's kernel is replaced. Any other, or one that was `given`, is kept beside."""
    kept = []
    with writing_to(out):
        is_ours = (out / "result.json").exists()
        for path in (out / name for name in _KERNELS if name in files):
            held = path.read_bytes() if path.is_file() else None
            if held is None or held == as_bytes(files[path.name]):
                continue
            if is_ours and _text(held) not in given:
                continue
            names = (path.with_name(f"{path.name}.orig{n if n > 1 else ''}") for n in count(1))
            kept.append(path.rename(next(name for name in names if not os.path.lexists(name))))
    write_folder(out, files)
    return kept


def _text(content: bytes) -> str:
    with suppress(InputError):
        return decode(content, "It")
    return ""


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
