"""Where a benchmark's files are read from: this machine's disk, or an upload."""

import os
from pathlib import Path, PurePath
from typing import Protocol

from warpwright.contract.errors import InputError
from warpwright.contract.text import decode


class Shelf(Protocol):
    """Paths are absolute and hold no `..`."""

    def holds(self, path: PurePath) -> bool: ...

    def fetch(self, path: PurePath) -> bytes:
        """Raises `InputError` for a file that is not there."""


class Disk:
    def holds(self, path: PurePath) -> bool:
        return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises on a name that is too long

    def fetch(self, path: PurePath) -> bytes:
        try:
            return Path(path).read_bytes()
        except FileNotFoundError as error:
            raise InputError(f"{path} does not exist.", "Check the path.") from error
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path.name[:60]!r} is not the name of a file.") from error


def beside(folder: PurePath, name: str) -> PurePath:
    """Links are not followed: a downloaded data set is often a tree of links into a cache."""
    return PurePath(os.path.normpath(folder / name.replace("\\", "/")))


def text_of(shelf: Shelf, path: PurePath) -> str:
    return decode(shelf.fetch(path), str(path))
