"""A batch's output folder: a folder for each finished row, the summary, and the way back in."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from warpwright.contract.errors import InputError
from warpwright.contract.text import read_text
from warpwright.delivery.files import write_folder
from warpwright.service.batches.summary import BatchSummary, to_csv

MARKER = ".batch"


class BatchFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved: set[str] = set()
        self._summary: BatchSummary | None = None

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
                write_run(row.run, self.path / Path(row.name).name)
                self._saved.add(row.run)
        text = summary.model_dump_json(indent=2) + "\n"
        write_folder(self.path, {"summary.json": text, "summary.csv": to_csv(summary)})
        self._summary = summary


def read_summary(path: Path) -> BatchSummary:
    """From a batch's output folder, or from its `summary.json`."""
    path = path / "summary.json" if path.is_dir() else path
    try:
        return BatchSummary.model_validate_json(read_text(path, "summary"))
    except ValidationError as error:
        raise InputError(
            f"{path} is not the summary of a batch.", "Name a batch's folder or its summary.json."
        ) from error
