"""Every error that Handrail raises."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar


class HandrailError(Exception):
    """The base class of Handrail's errors. `code` is stable: it is stored, and clients can branch on it."""

    code: ClassVar[str] = "error"

    def __init_subclass__(cls, code: str | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if code:
            cls.code = code


class DefinitionError(HandrailError, ValueError, code="bad_definition"):
    """A tool, workflow, agent or app has an invalid definition."""


class NotFound(HandrailError, LookupError, code="not_found"):
    """The run, request or other record does not exist."""


class UnknownWorkflow(NotFound, code="unknown_workflow"):
    """No workflow or agent has the requested name."""


class NotAllowed(HandrailError, code="not_allowed"):
    """The principal lacks permission for the operation."""


class NotAuthenticated(HandrailError, code="not_authenticated"):
    """The key or session is missing, unknown or revoked."""


class LinkExpired(HandrailError, code="link_expired"):
    """The approval or sign-in link has expired or has been used."""


class Busy(HandrailError, code="busy"):
    """The server has reached its limit of open streams."""


class WrongState(HandrailError, code="wrong_state"):
    """The run is not in a state that permits the command."""


class RunConflict(HandrailError, code="run_conflict"):
    """The run id is taken by a run with another workflow, input or principal."""


class RequestClosed(HandrailError, code="request_closed"):
    """The approval request is no longer open."""


class RequestChanged(HandrailError, code="request_changed"):
    """Someone edited the arguments after this approver read them."""


class RunFailed(HandrailError, code="run_failed"):
    """The run ended in the `failed` state. `error` has the stored details."""

    error: Mapping[str, object] = MappingProxyType({})

    def __init__(self, message: str, error: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.error = error or {}


class RunCancelled(HandrailError, code="run_cancelled"):
    """The run was cancelled, so it has no result."""


class NotInRun(HandrailError, RuntimeError, code="not_in_run"):
    """A function that needs a current run was called outside a workflow."""


class WorkflowError(HandrailError, RuntimeError, code="workflow_error"):
    """Workflow code did something that cannot be replayed."""


class DatabaseUnavailable(HandrailError, code="database_unavailable"):
    """The database cannot be reached. The operation may succeed later."""


class SchemaMismatch(HandrailError, code="schema_mismatch"):
    """The database schema does not match this version of Handrail."""

    problem = fix = ""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem} {fix}".strip())
        self.problem, self.fix = problem, fix


class InvalidInput(HandrailError, ValueError, code="invalid_input"):
    """An argument has an invalid type or value."""


class Malformed(InvalidInput, code="malformed"):
    """A request body cannot be parsed."""


class TooLarge(InvalidInput, code="too_large"):
    """A request body exceeds its size limit."""


class ToolError(HandrailError, code="tool_error"):
    """Raised by a tool to report that the call had no effect. It is not retried, and a model reads the message."""


class Unavailable(ToolError, code="unavailable"):
    """Raised by a tool to report that the call had no effect and may succeed later. Even a write is then retried.

    Args:
        retry_after: Every call that shares the tool's limit waits this many seconds.
    """

    retry_after: float | None = None

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Rejected(HandrailError, code="rejected"):
    """The call did not run, because a person rejected it or its approval request expired."""


class StepFailed(HandrailError, code="step_failed"):
    """A call raised an unexpected exception on its last attempt."""


class StepTimeout(StepFailed, TimeoutError, code="timeout"):
    """The last attempt of a call exceeded its timeout."""


class TimeoutAfterWrite(HandrailError, code="timeout_after_write"):
    """A timeout cancelled a block in which a started write may have taken effect. It is not a TimeoutError."""


class InvalidResult(StepFailed, code="invalid_result"):
    """The call ran, but what it returned cannot be stored."""


class ModelError(StepFailed, code="model_error"):
    """A model call failed, or its reply cannot be used."""


class ContextOverflow(ModelError, code="context_overflow"):
    """The request does not fit the model's context window."""


class InvalidOutput(HandrailError, code="invalid_output"):
    """An agent's answer did not fit its output type, even after it was asked again."""


class LimitExceeded(HandrailError, code="limit_exceeded"):
    """A limit on cost, tokens, time, calls or steps was exceeded."""
