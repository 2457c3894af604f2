"""Encodes errors for the journal, and decodes them for workflow code."""

import json
import logging
from collections.abc import Iterable, Iterator

from handrail.core.errors import HandrailError, StepFailed, ToolError
from handrail.core.redaction import MAX_MESSAGE_CHARS, format_traceback, summarize_exception
from handrail.core.settings import Settings
from handrail.core.text import truncate_text

log = logging.getLogger("handrail")

_FAILED_STEPS = "_handrail_steps"
_IS_LOGGED = "_handrail_is_logged"


def describe_error(error: BaseException, *, from_workflow: bool = False) -> str:
    """Return text that may be stored. A HandrailError was written for its reader; any other exception is redacted."""
    if isinstance(error, HandrailError):
        return str(error)
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe_error(inner, from_workflow=from_workflow) for inner in error.exceptions)
    if Settings().log_exceptions and _IS_LOGGED not in vars(error):
        vars(error)[_IS_LOGGED] = True
        log.error("An unexpected %s was raised.", type(error).__name__, exc_info=error)
    return summarize_exception(error, from_workflow=from_workflow)


def encode_failure(error: BaseException, *, from_workflow: bool = False, **extra: object) -> str:
    stored = {
        "code": error.code if isinstance(error, HandrailError) else StepFailed.code,
        "type": type(error).__name__,
        "message": truncate_text(describe_error(error, from_workflow=from_workflow), MAX_MESSAGE_CHARS),
        **extra,
    }
    if not isinstance(error, HandrailError):
        stored["traceback"] = format_traceback(error, from_workflow=from_workflow)
    return json.dumps(stored)


def decode_failure(text: str, step: int) -> HandrailError:
    """Only classes that are already loaded are candidates, so stored data never chooses an import."""
    stored = json.loads(text)
    classes = [cls for cls in _list_subclasses(HandrailError) if cls.code == stored["code"]] or [StepFailed]
    named = (cls for cls in classes if cls.__name__ == stored["type"] and issubclass(cls, ToolError))
    cls = next(named, classes[0])
    error = cls.__new__(cls)  # A user's subclass may have any constructor.
    error.args = (stored["message"],)
    return attach_failed_steps(error, [step])


def attach_failed_steps[E: BaseException](error: E, steps: list[int]) -> E:
    """If `error` fails the run, a retry of the run reopens `steps`."""
    setattr(error, _FAILED_STEPS, steps)
    return error


def get_failed_steps(error: BaseException) -> list[int]:
    """Return the steps that are attached to `error` or to its causes."""
    steps, seen, causes = [], set(), [error]
    for cause in causes:
        if id(cause) in seen:
            continue
        seen.add(id(cause))
        if hasattr(cause, _FAILED_STEPS):
            steps += getattr(cause, _FAILED_STEPS)
        elif isinstance(cause, BaseExceptionGroup):
            causes.extend(cause.exceptions)
        elif inner := cause.__cause__ or cause.__context__:
            causes.append(inner)
    return steps


def merge_failed_steps(error: BaseException, others: Iterable[BaseException]) -> None:
    """Attach the failed steps of `others` to `error`, so that a retry reopens them too."""
    attach_failed_steps(error, [step for source in (error, *others) for step in get_failed_steps(source)])


def _list_subclasses(base: type[HandrailError]) -> Iterator[type[HandrailError]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _list_subclasses(subclass)
