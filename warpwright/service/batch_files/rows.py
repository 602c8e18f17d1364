"""From a file's entries to rows that can run. A fault stays with its row."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import PureWindowsPath

from pydantic import ValidationError

from warpwright.contract.contract import parse_tolerance
from warpwright.contract.errors import InputError
from warpwright.contract.record import Record
from warpwright.contract.request import Budget, RunRequest
from warpwright.service.batch_files.entries import Entry, field_name
from warpwright.service.batch_files.files import LISTINGS, Files
from warpwright.service.submission import Options, Submission, explain

FIELDS = tuple(Submission.model_fields)
SOURCE_FIELDS = ("task", "start_from", "launch")
WORD_FIELDS = ("objective", "libraries", "language", "target")
RESERVED_NAMES = ("summary.csv", "summary.json")


class Row(Record):
    """One run of a batch, or the reason why there is none."""

    name: str
    """Unique in its batch, and safe as a folder's name."""
    line: int
    request: RunRequest | None = None
    problem: str = ""


class BatchFile(Record):
    rows: tuple[Row, ...]
    ignored: tuple[str, ...] = ()
    """Columns that mean nothing to a run."""

    def changed(self, change: Callable[[RunRequest], RunRequest]) -> "BatchFile":
        """A request that `change` refuses with an `InputError` fails its own row."""

        def changed_row(row: Row) -> Row:
            try:
                return row.model_copy(update={"request": row.request and change(row.request)})
            except InputError as error:
                return Row(name=row.name, line=row.line, problem=str(error))

        return BatchFile(rows=tuple(map(changed_row, self.rows)), ignored=self.ignored)


def make_rows(entries: Sequence[Entry], shared: Options, files: Files) -> BatchFile:
    """A row's own options win over the shared ones."""
    files.expect(name for entry in entries for name in _files_named(entry))
    rows = []
    ignored: dict[str, None] = {}
    taken = set(RESERVED_NAMES)
    for entry in entries:
        if entry.value in (None, "", {}) and not entry.problem:
            continue
        fields: dict[str, object] = {}
        request, problem = None, ""
        try:
            fields = _fields(entry)
            request = _request(fields, shared, files)
            ignored |= dict.fromkeys(name for name in fields if name not in FIELDS)
        except InputError as error:
            problem = str(error)
        name = _unique(_name(fields, entry.line), taken)
        request = request and request.model_copy(update={"name": name})
        rows.append(Row(name=name, line=entry.line, request=request, problem=problem))
    return BatchFile(rows=tuple(rows), ignored=tuple(ignored))


def _files_named(entry: Entry) -> Iterator[str]:
    with suppress(InputError):
        fields = _fields(entry)
        yield from filter(None, (_file_name(fields.get(name)) for name in SOURCE_FIELDS))


def _file_name(value: object) -> str | None:
    """One line names a file, and more are its source."""
    return value.strip() if isinstance(value, str) and "\n" not in value.strip() else None


def _fields(entry: Entry) -> dict[str, object]:
    if entry.problem:
        raise InputError(entry.problem)
    if isinstance(entry.value, str):
        text = entry.value.strip()
        return {"task" if text.endswith(".py") else "request": text}
    if not isinstance(entry.value, dict):
        raise InputError("A row is a request in words, a task's file name, or a set of fields.")
    fields: dict[str, object] = {}
    for heading, value in entry.value.items():
        if (name := field_name(heading)) in fields:
            raise InputError(f"{name} is given twice.", "Remove one.")
        if value is not None and value != "":
            fields[name] = value
    return fields


def _request(fields: dict[str, object], shared: Options, files: Files) -> RunRequest:
    values = shared.model_dump(include=set(Options.model_fields), exclude_defaults=True)
    task = _file_name(fields.get("task"))
    base = files.benchmark_task(task) if task else None
    if base and base.reference:
        fields = fields | {"task": base.reference.source}
    for name, value in fields.items():
        if name in FIELDS:
            values[name] = _value(name, value, files)
        elif close := difflib.get_close_matches(name, FIELDS, n=1, cutoff=0.82):
            raise InputError(f"No field is named {name}.", f"Did you mean {close[0]}?")
        elif name == "base_url":
            raise InputError("A row cannot name a model's URL.", "Give --base-url to the command.")
    try:
        request = Submission.model_validate(values).to_request()
    except ValidationError as error:
        raise InputError(explain(error.errors())) from error
    given = {name: value for name, value in request if value and name != "reference"}
    if request.cells:
        given["ranges"] = request.ranges
    return base.model_copy(update=given) if base else request


def _value(name: str, value: object, files: Files) -> object:
    if name == "name" and isinstance(value, int | float):
        return str(value)
    if name == "shapes" and isinstance(value, dict):
        return [value]
    if not isinstance(value, str):
        return value
    if name in SOURCE_FIELDS:
        return files.source(file) if (file := _file_name(value)) else value
    if name == "shapes":
        return [shape.strip() for shape in re.split(r"[;|\n]", value) if shape.strip()]
    if name == "tolerance":
        return parse_tolerance(value)
    if name in Budget.model_fields:
        return _number(name, value.strip())
    return value.strip().lower() if name in WORD_FIELDS else value.strip()


def _number(name: str, text: str) -> str:
    """Take a decimal comma, but never guess whether 1.000 is one or a thousand."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(
            f"{name} is {text}, which is read differently from country to country.",
            "Write it with no thousands separator and other than three decimals.",
        )
    return text.replace(",", ".") if re.fullmatch(r"\d*,\d+", text) else text


def _name(fields: dict[str, object], line: int) -> str:
    name, task, request = (fields.get(key) for key in ("name", "task", "request"))
    if isinstance(name, str | int | float):
        text = str(name)
    elif file := _file_name(task):
        path = PureWindowsPath(file)
        text = path.stem if path.suffix.lower() in (".py", *LISTINGS) else path.name
    else:
        words = re.findall(r"[^\W_]+", request.lower()) if isinstance(request, str) else []
        text = "_".join(words[:6])
    safe = re.sub(r"[^\w .,+=()-]+", "_", unicodedata.normalize("NFC", text))
    return safe.encode()[:160].decode(errors="ignore").strip(" .") or f"line-{line}"


def _unique(name: str, taken: set[str]) -> str:
    free = next(choice for choice in _numbered(name) if choice.casefold() not in taken)
    taken.add(free.casefold())
    return free


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))
