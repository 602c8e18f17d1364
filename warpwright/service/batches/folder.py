"""A batch's output folder: a folder for each finished row, the summary, and the way back in."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from warpwright.contract.errors import InputError
from warpwright.contract.text import read_text
from warpwright.delivery.files import as_bytes, receipt_in, write_folder, write_keeping
from warpwright.service.batches.summary import BatchSummary, to_csv

MARKER = ".batch"


class BatchFolder:
    def __init__(self, path: Path, restores: bool = False) -> None:
        """With `restores`, a finished row's files are written again, even if they were edited."""
        self.path = path
        self._restores = restores
        self._saved: set[str] = set()
        self._summary: BatchSummary | None = None
        self._written: dict[str, str] = {}

    def batch_id(self) -> str | None:
        """The batch that this folder belongs to."""
        with suppress(OSError):
            if re.fullmatch(rb"\w+", held := (self.path / MARKER).read_bytes().strip()):
                return held.decode()
        return None

    def claim(self, batch_id: str) -> str:
        write_folder(self.path, {MARKER: batch_id})
        return batch_id

    def save(self, summary: BatchSummary, write_run: Callable[[str, Path], None]) -> None:
        """Bring the folder up to date. `write_run` puts one run's files into a folder."""
        if summary == self._summary:
            return
        for row in summary.rows:
            if row.status == "done" and row.run and row.run not in self._saved:
                folder = self.path / Path(row.name).name
                if self._restores or not _holds(folder, row.run):
                    write_run(row.run, folder)
                self._saved.add(row.run)
        text = summary.model_dump_json(indent=2) + "\n"
        files = {"summary.csv": to_csv(summary), "summary.json": text}
        write_keeping(self.path, files, self._is_ours)
        self._summary, self._written = summary, files

    def _is_ours(self, name: str, held: bytes) -> bool:
        """What the last save wrote, or what an earlier process left for this batch's folder."""
        if name in self._written and held == as_bytes(self._written[name]):
            return True
        with suppress(InputError):
            earlier = read_summary(self.path)
            return name == "summary.json" or held == as_bytes(to_csv(earlier))
        return False


def _holds(folder: Path, run_id: str) -> bool:
    receipt = receipt_in(folder)
    if receipt is None or receipt.id != run_id:
        return False
    return all((folder / name).is_file() for name in ("kernel.py", "report.html"))


def read_summary(path: Path) -> BatchSummary:
    """From a batch's output folder, or from its `summary.json`."""
    path = path / "summary.json" if path.is_dir() else path
    try:
        return BatchSummary.model_validate_json(read_text(path, "summary"))
    except ValidationError as error:
        raise InputError(
            f"{path} is not the summary of a batch.", "Name a batch's folder or its summary.json."
        ) from error
