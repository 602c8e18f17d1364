"""Turn an SDK's error into an outcome, with no key left in its message."""

import email.utils
import math
import re
import time
from collections.abc import Iterable, Mapping

from warpwright.agents.models.provider import Outcome, Reply

# No server has a code for an overflow that the others share, so it is told by its words.
OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum model length",
    re.IGNORECASE,
)
KEY_LIKE = re.compile(r"\bsk-[\w*.-]{6,}")
PASSING_STATUSES = (200, 408, 409, 429)
"""200 stands for an error sent inside a stream that had begun well."""
SHORTEST_KEY = 8
"""Shorter "keys" are placeholders for local servers, and would match ordinary words."""
DETAIL_LENGTH = 300


def status_failure(
    status: int, body: object, headers: Mapping[str, str], keys: Iterable[str | None]
) -> Reply:
    return Reply(
        outcome=_outcome(status, str(body)),
        detail=scrub(f"HTTP {status}: {_message(body)}", keys),
        retry_after=_retry_after(headers),
    )


def broken_stream(detail: str, partial: str, keys: Iterable[str | None] = ()) -> Reply:
    """No whole answer arrived. What did arrive has been paid for, so it is passed on."""
    return Reply(outcome="unavailable", text=partial, detail=scrub(detail, keys))


def scrub(text: str, keys: Iterable[str | None]) -> str:
    """Servers quote a key that they refuse, and HTTP clients a header that they cannot send."""
    for key in keys:
        for part in (key or "").split():
            if len(part) >= SHORTEST_KEY:
                text = text.replace(part, "[key]")
    return " ".join(KEY_LIKE.sub("[key]", text).split())[:DETAIL_LENGTH]


def _outcome(status: int, body: str) -> Outcome:
    if status in (401, 403):
        return "bad-key"
    if status == 413 or (status != 429 and OVERFLOW.search(body)):
        return "context-overflow"
    if "insufficient_quota" in body or "invalid_request_error" in body:
        return "rejected"
    return "unavailable" if status in PASSING_STATUSES or status >= 500 else "rejected"


def _message(body: object) -> str:
    if isinstance(body, dict):
        return _message(body.get("error") or body.get("message") or str(body))
    return str(body)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Both SDKs read the finer `retry-after-ms` first."""
    milliseconds, value = headers.get("retry-after-ms", ""), headers.get("retry-after", "")
    try:
        seconds = float(milliseconds) / 1000 if milliseconds.isdecimal() else float(value)
    except ValueError:
        date = email.utils.parsedate_tz(value)
        if date is None:
            return None
        seconds = email.utils.mktime_tz(date) - time.time()
    return max(seconds, 0.0) if math.isfinite(seconds) else None
