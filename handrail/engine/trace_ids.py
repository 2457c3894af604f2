"""Trace and span ids. They derive from stored values, so every process computes the same ones."""

import re
import sys
from hashlib import blake2b
from typing import NamedTuple

from handrail.store.runs import RunSpec

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


class ParentSpan(NamedTuple):
    trace_id: int
    span_id: int
    sampled: bool


def resolve_traceparent(header: str | None) -> str | None:
    """Return the W3C `header`, or else that of the current span. An invalid one is ignored, as the standard asks."""
    if isinstance(header, str) and _TRACEPARENT.fullmatch(header):
        return header
    # No span can exist unless this module was imported, so the lookup avoids the cost of importing it.
    get_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_span and (span := get_span().get_span_context()).is_valid:
        return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    return None


def get_parent_span(root: RunSpec) -> ParentSpan | None:
    """Return the span that started `root`. A batch item has none, or one trace would hold a million runs."""
    match = None if root.batch_pk else _TRACEPARENT.fullmatch(root.get_context_value("traceparent") or "")
    return ParentSpan(int(match[1], 16), int(match[2], 16), bool(int(match[3], 16) & 1)) if match else None


def get_trace_id(root: RunSpec) -> int:
    caller = get_parent_span(root)
    return caller.trace_id if caller else _hash_to_id(root.uid, 16)


def get_span_id(spec: RunSpec, *key_parts: object) -> int:
    return _hash_to_id(f"{spec.uid}{key_parts}", 8)


def _hash_to_id(text: str, byte_count: int) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=byte_count).digest()) or 1
