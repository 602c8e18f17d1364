"""Tasks in the formats of public benchmarks: read as they are, and answered in kind."""

from collections.abc import Callable
from pathlib import Path, PurePath

from warpwright.contract.errors import InputError, TaskError
from warpwright.contract.request import RunRequest
from warpwright.delivery.formats.definition_files import find_definition, read_definition
from warpwright.delivery.formats.definition_task import definition_request
from warpwright.delivery.formats.gpu_mode import find_problem, problem_request
from warpwright.delivery.formats.shelf import Disk, Shelf, beside

Keep = Callable[[bytes], str]
"""Stores a file of recorded tensors, and names its digest."""


def keep_in_home(content: bytes) -> str:
    from warpwright.store.store import Store  # only tasks with recorded tensors need it

    return Store.open().blobs.put(content)


def read_task(path: Path, keep: Keep = keep_in_home) -> RunRequest | None:
    """The run that a benchmark's file or folder asks for; `None` if the path is neither."""
    return read_from(Disk(), beside(Path.cwd(), str(path)), keep)


def read_from(shelf: Shelf, path: PurePath, keep: Keep) -> RunRequest | None:
    """Nothing in the task is executed."""
    try:
        if problem := find_problem(shelf, path):
            return problem_request(shelf, problem)
        if definition := find_definition(shelf, path):
            return definition_request(read_definition(shelf, definition), keep)
    except RecursionError as error:
        raise TaskError(f"The code of {path} is nested too deeply.", "Simplify it.") from error
    return None


def find_task(shelf: Shelf, path: PurePath) -> PurePath | None:
    """The main file of the benchmark's task that a path means, if it means one."""
    try:
        return find_problem(shelf, path) or find_definition(shelf, path)
    except InputError:  # whoever reads it next will say what is wrong with it
        return None
