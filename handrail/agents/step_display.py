"""One-line summaries of a step and of a run's usage, for the CLI and the console."""

from handrail.client.records import Step, Usage
from handrail.core.text import format_compact_json, to_single_line
from handrail.models.base import Reply

_INTERNAL_STEP_SUFFIXES = (".setup", ".limit", ".end", ".map", ".session", ".history", ".save")


def summarize_step(step: Step) -> str:
    if step.status == "new" and step.input:  # The step is a write that may repeat an earlier one.
        return format_compact_json(step.input, 200)
    if step.status != "done":
        return to_single_line(
            step.note if step.note and not step.finished_at else (step.error or {}).get("message", ""), 200
        )
    if step.kind == "model":
        reply = Reply(step.output["message"])
        return to_single_line(
            "calls " + ", ".join(call.name for call in reply.calls) if reply.calls else reply.text, 80
        )
    if step.kind in ("timer", "saga") or step.name.endswith(_INTERNAL_STEP_SUFFIXES):
        return ""
    input_text = f"{format_compact_json(step.input, 60)} → " if step.input and step.kind != "signal" else ""
    return input_text + format_compact_json(step.output, 80)


def format_usage(usage: Usage) -> str:
    cost = "price unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.model_calls} model calls, {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}"
