"""The record of a write that an agent's model must keep seeing after its conversation is summarized."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from handrail.core.values.binary_content import omit_binary_content
from handrail.core.values.field_marks import strip_marks
from handrail.engine.steps import WRITE_KINDS, has_invalid_result
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow

MAX_FIELD_CHARS = 1000
# The closing quote is optional, so that text with an unclosed string is still scanned only once.
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


@dataclass(frozen=True)
class FinishedWrite:
    """Stored as JSON with a session's turn. `is_in_turn` is true if the turn's own text shows the write."""

    step: int
    tool: str
    arguments: str
    result: str
    is_in_turn: bool = False

    @classmethod
    def from_step(cls, row: StepRow) -> FinishedWrite | None:
        """Return None unless `row` is a write that took effect or is in doubt. `arguments` includes any edits."""
        if row.kind not in WRITE_KINDS:
            return None
        if row.status == StepStatus.DONE:
            result = get_output_text(omit_binary_content(strip_marks(row.output or "null")))
        elif row.in_doubt:
            result = "[No result: it may have taken effect.]"
        elif has_invalid_result(row):
            result = "[It took effect, but its result was invalid.]"
        else:
            return None
        return cls(row.number, row.name, shorten_field(strip_marks(row.input or "{}")), shorten_field(result))


def get_output_text(output: str) -> str:
    """Return a step's JSON output as a model reads it, with a top-level string unquoted."""
    return json.loads(output) if output.startswith('"') else output


def encode_writes(writes: Iterable[FinishedWrite]) -> str:
    return json.dumps([vars(write) for write in writes])


def shorten_field(text: str, max_chars: int = MAX_FIELD_CHARS) -> str:
    """Return one line of at most `max_chars`. Long JSON strings are cut first, so the ids beside them survive."""
    if len(text) > max_chars:
        text = _JSON_STRING.sub(lambda match: _omit_middle(match[0], max(max_chars // 5, 40)), text)
    return " ".join(_omit_middle(text, max_chars).splitlines())


def _omit_middle(text: str, max_chars: int) -> str:
    kept_chars = (max_chars - 1) // 2
    return text if len(text) <= max_chars else f"{text[:kept_chars]}…{text[-kept_chars:]}"
