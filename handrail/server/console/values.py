"""Renders values as HTML. Markup is escaped, and invisible or bidirectional characters appear as code points."""

import json
from datetime import UTC, datetime

from markupsafe import Markup, escape

from handrail.core.text import escape_unprintable, format_duration, is_visible

LAYOUT_CHARACTERS = "\n\t"
MAX_LEVELS = 4  # A deeper value is rendered as JSON, which is easier to read than nested tables.


def escape_invisible(value: object) -> object:
    """Jinja applies this to every printed value, so that no template can omit the escaping."""
    if value is None:
        return ""
    return (
        escape_unprintable(value, keep=LAYOUT_CHARACTERS)
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )


def has_invisible_characters(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_invisible_characters, [*value, *value.values()] if isinstance(value, dict) else value))
    return isinstance(value, str) and not is_visible(value.replace("\n", "").replace("\t", ""))


def render_text(value: str) -> Markup:
    if has_invisible_characters(value):
        parts = (
            char if is_visible(char) or char in LAYOUT_CHARACTERS else Markup(f"<mark>U+{ord(char):04X}</mark>")
            for char in value
        )
        value = Markup().join(parts)
    return Markup('<bdi class="text">{}</bdi>').format(value)


def render_value(value: object, level: int = 0) -> Markup:
    """Render the whole value, without truncation."""
    if isinstance(value, str):
        return render_text(value) if value else Markup('<i class="faint">empty text</i>')
    if value is None or isinstance(value, bool) or value in ([], {}):
        word = "nothing" if value is None else ("no", "yes")[value] if isinstance(value, bool) else "empty"
        return Markup("<i>{}</i>").format(word)
    if not isinstance(value, dict | list):
        return escape(value)
    if level >= MAX_LEVELS:
        return Markup("<pre>{}</pre>").format(render_text(format_json(value)))
    if isinstance(value, list):
        items = (Markup("<li>{}</li>").format(render_value(item, level + 1)) for item in value)
        return Markup('<ol class="value">{}</ol>').format(Markup().join(items))
    row = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
    rows = (row.format(render_text(name), render_value(item, level + 1)) for name, item in value.items())
    return Markup('<dl class="value">{}</dl>').format(Markup().join(rows))


def fits_within(value: object, max_chars: int) -> bool:
    return len(json.dumps(value, ensure_ascii=False)) <= max_chars


def render_excerpt(value: object, max_chars: int = 2000) -> Markup:
    """Render a truncated value. Never use this for a value that a person approves."""
    if fits_within(value, max_chars):
        return render_value(value)
    full_text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    template = Markup('{} <i class="faint">… cut short; {:,} characters in all</i>')
    return template.format(render_text(full_text[:max_chars]), len(full_text))


def format_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=has_invisible_characters(value))


def render_timestamp(timestamp: datetime | str) -> Markup:
    """Render a relative time, with the exact time as its tooltip."""
    at = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    seconds_ahead = (at - datetime.now(UTC)).total_seconds()
    label = (
        f"in {_format_rough_duration(seconds_ahead)}"
        if seconds_ahead > 1
        else "just now"
        if seconds_ahead > -60
        else f"{_format_rough_duration(-seconds_ahead)} ago"
    )
    return Markup('<time datetime="{}" title="{:%Y-%m-%d %H:%M:%S} UTC">{}</time>').format(at.isoformat(), at, label)


def _format_rough_duration(seconds: float) -> str:
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{(count := round(seconds / size))} {unit}{'s' * (count > 1)}"
    return format_duration(round(seconds))
