"""Running a file's text as a module, and saying in one line what went wrong in it."""

import ast
import itertools
import linecache
import sys
import traceback
from pathlib import Path
from types import ModuleType

_OWN_FOLDER = Path(__file__).parent
"""It has a task.py of its own."""
_MAX_MESSAGE = 1200
_serial = itertools.count()


def run_module(
    source: str, file_name: str, tree: ast.Module | None = None, tag: str | None = None
) -> ModuleType:
    """Run `source` (or `tree`, an edit of it) as if it were a file in the working directory.

    With a `tag` the module has the same name in every process. Triton's cache keys may hold it.
    """
    path = str(Path.cwd() / file_name)
    module = ModuleType(f"{Path(file_name).stem}_{tag or next(_serial)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(tree or source, path, "exec", dont_inherit=True), module.__dict__)
    return module


def explain(error: BaseException, file_name: str) -> str:
    """The error, with the deepest line of the file that led to it."""
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__} at line {error.lineno}: {error.msg}"
    message = str(error).strip()
    cause = error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    if str(cause).strip() not in message and repr(cause) not in message:
        message += f" ({type(cause).__name__}: {str(cause).strip()})"
    if len(message) > _MAX_MESSAGE:
        message = f"{message[: _MAX_MESSAGE // 3]} ... {message[-_MAX_MESSAGE * 2 // 3 :]}"
    frames = traceback.extract_tb(error.__traceback__) + traceback.extract_tb(cause.__traceback__)
    places = [(Path(frame.filename), frame.lineno) for frame in frames]
    lines = [n for path, n in places if path.name == file_name and path.parent != _OWN_FOLDER]
    where = f" at line {lines[-1]}" if lines else ""
    return f"{type(error).__name__}{where}" + (f": {message}" if message else "")
