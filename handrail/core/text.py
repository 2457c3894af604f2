"""Sanitizes untrusted text, and formats ids, values and times for messages, terminals and pages."""

import json
import re
import reprlib
from datetime import UTC, datetime

from handrail.core.errors import InvalidInput

MAX_NAME_CHARS = 200
_COMMAND_SEPARATOR = " run: handrail "  # Existing databases have reasons that contain it, so it must not change.
# Python calls these printable, but they draw nothing: fillers, variation selectors and the blank Braille cell.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def truncate_text(text: str, limit: int) -> str:
    """Return at most `limit` characters, with lone surrogates escaped."""
    text = text[: limit + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= limit else text[: limit - 1] + "…"


def is_visible(text: str) -> bool:
    return text.isprintable() and (text.isascii() or not _BLANK.search(text))


def escape_unprintable(text: str, *, keep: str = "") -> str:
    """Escape control, invisible and direction-changing characters, except those in `keep`."""
    if is_visible(text):
        return text
    return "".join(c if is_visible(c) or c in keep else c.encode("unicode_escape").decode() for c in text)


def to_single_line(text: str, limit: int = 500) -> str:
    return truncate_text(escape_unprintable(" ".join(text[: limit * 2].split())), limit)


def format_value(value: object, limit: int = 60) -> str:
    """Return a short repr() of `value`, which may be of any size, for an error message."""
    try:
        return to_single_line(reprlib.Repr(maxstring=limit, maxother=limit, maxlong=limit).repr(value), limit)
    except ValueError:  # Python does not format an integer of over 4,300 digits.
        return "a huge number"


def check_name(label: str, name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable() or name.isspace():
        raise InvalidInput(
            f"{label} must be text of 1 to {MAX_NAME_CHARS} printable characters, not {format_value(name)}."
        )
    return name


def format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def format_iso_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def format_advice(introduction: str, command: str) -> str:
    """Return the last sentence of a reason, such as "To go on, run: handrail resume ID"."""
    return f"{introduction}{_COMMAND_SEPARATOR}{command}"


def remove_advice(reason: str) -> str:
    """Return `reason` without the sentence from format_advice(). The console shows buttons instead."""
    text, separator, _ = reason.rpartition(_COMMAND_SEPARATOR)
    explanation, sentence_end, _ = text.rpartition(". ")
    return f"{explanation}." if separator and sentence_end else reason


def shorten_id(id: str) -> str:
    return id[:10] if re.fullmatch("[0-9a-f]{32}", id) else id


def format_compact_json(value: object, limit: int) -> str:
    return to_single_line(json.dumps(value, ensure_ascii=False), limit)


def format_duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}".replace(".0 ", " ")
    return f"{max(seconds, 0) * 1000:.0f} ms"


def format_age(timestamp: datetime) -> str:
    return f"{format_duration(max((datetime.now(UTC) - timestamp).total_seconds() // 1, 1))} ago"
