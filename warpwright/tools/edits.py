"""Apply a model's reply to a file: search-and-replace blocks, a unified diff, or a whole file.

Edits are applied to a copy, in order. One that does not match in exactly one place raises
`EditError`, so a file is changed completely or not at all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from warpwright.contract.errors import WarpwrightError

SEARCH = re.compile(r"\s*<{5,9} ?SEARCH\s*")
DIVIDER = re.compile(r"\s*={5,9}\s*")
REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\s*")
HUNK = re.compile(r"@@(?: -(\d+)(?:,\d+)? \+\d+(?:,\d+)? @@| |$)")
FENCE = re.compile(r" {0,3}(`{3,})[^`]*")
ELLIPSIS = "..."


class EditError(WarpwrightError):
    """A reply cannot be applied. The message is written for the model that sent it."""


@dataclass(frozen=True)
class Edit:
    old: list[str]
    new: list[str]
    line: int | None = None
    """Where a diff says that `old` starts, from 0. It settles a choice between equal places."""


def apply_reply(reply: str, source: str | None, marker: str) -> str:
    """The file that `reply` makes of `source`. A whole file is told by holding `marker`."""
    lines = _lines(reply)
    edits = list(_replacements(lines))
    quoted = [line for edit in edits for line in edit.old + edit.new]
    if edits and any(HUNK.match(line) and line not in quoted for line in lines):
        raise EditError("The reply mixes SEARCH blocks with a diff.", "Send edits of one form.")
    edits = edits or list(_hunks(lines))
    if not edits:
        return whole_file(reply, marker)
    if source is None:
        raise EditError("There is no file to edit yet.", "Send the whole file in a code block.")
    result = _lines(source)
    for number, edit in enumerate(edits, 1):
        try:
            result = _apply(edit, result)
        except EditError as error:
            cause = f"Edit {number} of {len(edits)}: {error.cause} No edit was applied."
            raise EditError(cause, error.mend) from None
    return "".join(f"{line}\n" for line in result)


def whole_file(reply: str, marker: str) -> str:
    """The last code block that holds `marker`, or the reply itself if it is bare code."""
    lines = _lines(reply)
    blocks = list(_code_blocks(lines))
    if not blocks and any(line.startswith(marker) for line in lines):
        blocks = ["\n".join(lines)]
    files = [block for block in blocks if marker in block]
    if not files:
        raise EditError(f"The reply holds neither edits nor a code block with `{marker}`.")
    return files[-1].strip("\n") + "\n"


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, this leaves form feeds and Unicode separators inside their lines."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def _code_blocks(lines: list[str]) -> Iterator[str]:
    remaining = iter(lines)
    for line in remaining:
        if opening := FENCE.fullmatch(line):
            body = _until(remaining, re.compile(rf" {{0,3}}{opening[1]}`*\s*"))
            if body is None:
                raise EditError("A code block is not closed, so the file may be cut short.")
            yield "\n".join(body)


def _until(remaining: Iterator[str], end: re.Pattern[str]) -> list[str] | None:
    taken: list[str] = []
    for line in remaining:
        if end.fullmatch(line):
            return taken
        taken.append(line)
    return None


def _replacements(lines: list[str]) -> Iterator[Edit]:
    malformed = EditError(
        "An edit is malformed, so none was applied.",
        "Each needs the lines <<<<<<< SEARCH, ======= and >>>>>>> REPLACE, once and in that order.",
    )
    remaining = iter(lines)
    for line in remaining:
        if REPLACE.fullmatch(line):
            raise malformed
        if not SEARCH.fullmatch(line):
            continue
        old, new = _until(remaining, DIVIDER), _until(remaining, REPLACE)
        if old is None or new is None:
            raise malformed
        if any(mark.fullmatch(text) for text in old + new for mark in (SEARCH, DIVIDER, REPLACE)):
            raise malformed
        yield Edit(old, new)


def _hunks(lines: list[str]) -> Iterator[Edit]:
    """Models miscount lines, so a hunk is found by its text and its counts are not read."""
    starts = [(index, header) for index, line in enumerate(lines) if (header := HUNK.match(line))]
    ends = [index for index, _ in starts[1:]] + [len(lines)]
    shift = 0
    for (start, header), end in zip(starts, ends, strict=False):
        body = _hunk_body(lines[start + 1 : end])
        old = [line[1:] for line in body if not line.startswith("+")]
        new = [line[1:] for line in body if not line.startswith("-")]
        # A hunk that only adds names the line before it; any other names its own first line.
        yield Edit(old, new, int(header[1]) - bool(old) + shift if header[1] else None)
        shift += len(new) - len(old)


def _hunk_body(lines: list[str]) -> list[str]:
    body: list[str] = []
    for index, line in enumerate(lines):
        if line.startswith("```"):
            break
        if line[:1] not in ("", " ", "+", "-", "\\"):
            if any(later.startswith(("+", "-")) for later in lines[index:]):
                raise EditError(f"The diff line {line[:60]!r} starts with none of ' ', '+', '-'.")
            break
        if not line.startswith("\\"):
            body.append(line)
    while body and not body[-1]:
        body.pop()
    return body


def _apply(edit: Edit, lines: list[str]) -> list[str]:
    if not edit.old and edit.line is not None and 0 <= edit.line <= len(lines):
        return lines[: edit.line] + edit.new + lines[edit.line :]
    if not edit.old or (edit.line is None and not "".join(edit.old).strip()):
        raise EditError("it searches for nothing.", "Quote the lines that the new ones go next to.")
    if places := _places(edit.old, lines):
        start = edit.line if edit.line in places else _only(places, edit.old)
        return _splice(edit, lines, start, start + len(edit.old))
    if span := _span(edit, lines):
        return _splice(edit, lines, *span)
    text, old = "\n".join(lines), "\n".join(edit.old)
    fragments = [match.start() for match in re.finditer(f"(?={re.escape(old)})", text)]
    _only(fragments, edit.old)
    return text.replace(old, "\n".join(edit.new)).split("\n")


def _places(old: list[str], lines: list[str]) -> list[int]:
    """Where `old` stands as whole lines: exactly or, failing that, at another indentation."""
    windows = [lines[start : start + len(old)] for start in range(len(lines) - len(old) + 1)]
    exact = [start for start, window in enumerate(windows) if window == old]
    return exact or [start for start, window in enumerate(windows) if _shifted(old, window)]


def _shifted(old: list[str], window: list[str]) -> bool:
    pairs = list(zip(old, window, strict=True))
    if any(quoted.strip() != line.strip() for quoted, line in pairs):
        return False
    return len({_indent(line) - _indent(quoted) for quoted, line in pairs if line.strip()}) == 1


def _span(edit: Edit, lines: list[str]) -> tuple[int, int] | None:
    """A search of the form head, `...`, tail runs from the head to the first tail after it."""
    gaps = [index for index, line in enumerate(edit.old) if line.strip() == ELLIPSIS]
    if len(gaps) != 1 or gaps[0] in (0, len(edit.old) - 1):
        return None
    if any(line.strip() == ELLIPSIS for line in edit.new):
        raise EditError("`...` keeps no lines in a replacement.", "Write the new lines in full.")
    head, tail = edit.old[: gaps[0]], edit.old[gaps[0] + 1 :]
    start = _only(_places(head, lines), head)
    after = start + len(head)
    return start, after + _only(_places(tail, lines[after:])[:1], tail) + len(tail)


def _splice(edit: Edit, lines: list[str], start: int, end: int) -> list[str]:
    """Put the new lines in, indented as the file is where the search was not."""
    pairs = zip(edit.old, lines[start:end], strict=False)
    shift = next((_indent(line) - _indent(quoted) for quoted, line in pairs if line.strip()), 0)
    if any(line.strip() and _indent(line) + shift < 0 for line in edit.new):
        raise EditError("its indentation does not fit the file.", "Copy the lines exactly.")
    new = [
        " " * (_indent(line) + shift) + line.lstrip(" ") if line.strip() else line
        for line in edit.new
    ]
    return lines[:start] + new + lines[end:]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _only(places: list[int], old: list[str]) -> int:
    quote = next((line.strip() for line in old if line.strip()), "")[:80]
    if not places:
        cause = f"the text that starts with {quote!r} is not in the file."
        raise EditError(cause, "Copy the lines exactly.")
    if len(places) > 1:
        cause = f"the text that starts with {quote!r} is in the file {len(places)} times."
        raise EditError(cause, "Quote more lines.")
    return places[0]
