"""Emits a reply to the run's event stream while it is generated."""

import asyncio
from typing import Self

from handrail.engine.steps import ActiveStep

# Text is buffered this long, so a fast reply needs no extra commit and a slow one needs ten per second.
BUFFER_SECONDS = 0.1


class TextStream:
    """The text of one `perform` of a model step, which is retracted unless finish_reply() was called."""

    __slots__ = ("_pending", "_sent", "_speaker", "_step", "_timer")

    def __init__(self, step: ActiveStep, speaker: str | None) -> None:
        self._step, self._speaker = step, speaker
        self._pending: list[str] = []
        self._sent = ""
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self.retract_text()  # A worker may have streamed text before it died.
        return self

    def __exit__(self, *_: object) -> None:
        self.retract_text()

    def add_text(self, text: str) -> None:
        if text:
            self._pending.append(text)
            self._timer = self._timer or asyncio.get_running_loop().call_later(BUFFER_SECONDS, self._flush_pending)

    def finish_reply(self, full_text: str) -> None:
        """The text that has not been emitted is committed with the step's outcome."""
        if not full_text.startswith(self._sent):
            self.retract_text()
        if self._speaker and (rest := full_text[len(self._sent) :]):
            self._emit_text(rest, at_once=False)
        self._reset_buffer()

    def retract_text(self) -> None:
        if self._step.row.get_metadata("streamed"):
            self._step.host.emit_event(self._step, "reset", {"agent": self._speaker})
        self._reset_buffer()

    def _flush_pending(self) -> None:
        text, self._pending, self._timer = "".join(self._pending), [], None
        row = self._step.row
        row.update_metadata(streamed=True, spoke_at=row.get_metadata("spoke_at") or self._step.now())
        self._emit_text(text, at_once=True)

    def _emit_text(self, text: str, *, at_once: bool) -> None:
        detail: dict[str, object] = {"agent": self._speaker, "text": text, "offset": len(self._sent)}
        self._step.host.emit_event(self._step, "text", detail, at_once=at_once)
        self._sent += text

    def _reset_buffer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._step.row.get_metadata("streamed"):
            self._step.row.update_metadata(streamed=None)
        self._pending, self._sent, self._timer = [], "", None
