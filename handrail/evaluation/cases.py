"""The schema of an evaluation case, and the JSON Lines file that holds a set of cases."""

import json
import os
import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PrivateAttr, ValidationError, model_validator

from handrail.core.errors import InvalidInput
from handrail.core.text import MAX_NAME_CHARS, to_single_line

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS, pattern=r"^[^\x00-\x1f\x7f]+$")]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
FilePath = str | os.PathLike[str]
CHECK_KINDS = ("call", "never", "equals", "differs", "contains", "lacks", "matches", "status")


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Check(StrictModel):
    """One assertion of a case: `call` or `never` on tool calls, `status` on the outcome, or a test of the output.

    Args:
        arguments: Restricts `call` or `never` to calls that include these arguments.
        before: A tool that must not be called before `call`.
        field: A dotted path to the part of the output to test.
    """

    call: Name | None = None
    never: Name | None = None
    arguments: dict[str, JsonValue] | None = None
    before: Name | None = None
    equals: JsonValue = None
    differs: JsonValue = None
    contains: str | None = None
    lacks: str | None = None
    matches: str | None = None
    status: Literal["success", "partial", "error"] | None = None
    field: str | None = None

    @property
    def kind(self) -> str:
        """The name of the field that selects the assertion, such as "call" or "equals"."""
        return next(name for name in CHECK_KINDS if name in self.model_fields_set)

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if len(self.model_fields_set.intersection(CHECK_KINDS)) != 1:
            raise ValueError(f"a check has exactly one of {', '.join(CHECK_KINDS)}")
        kind = self.kind
        allowed = {"call": {"arguments", "before"}, "never": {"arguments"}, "status": set()}.get(kind, {"field"})
        if extra := self.model_fields_set - {kind, *allowed}:
            raise ValueError(f"{min(extra)} does not go with {kind}")
        if kind not in ("equals", "differs") and getattr(self, kind) is None:
            raise ValueError(f"{kind} cannot be null")
        try:
            re.compile(self.matches or "")
        except re.error as error:
            raise ValueError(f"matches is not a regular expression: {error}") from None
        return self


class RecordedError(StrictModel):
    code: Name = "tool_error"
    type: Name = "ToolError"
    message: str


class RecordedResult(StrictModel):
    result: JsonValue = None
    error: RecordedError | None = None


class RecordedCall(RecordedResult):
    tool: Name
    arguments: dict[str, JsonValue] | None = None  # Without these or a hash, any call to the tool matches.
    input_hash: str | None = None  # It identifies arguments that were too long to store or were edited on approval.
    seconds: Amount = 0


class RecordedAnswer(RecordedResult):
    """A person's answer, or the result of `handrail.now()` or `handrail.uuid()`."""

    step: str
    child: str | None = None  # It is a hash of the input of the child run that executed the step.


class RecordedToolRequest(StrictModel):
    tool: str
    arguments: str = "{}"  # They are kept as the model wrote them.


class RecordedReply(StrictModel):
    step: str
    key: str | None = None  # It distinguishes concurrent conversations.
    child: str | None = None
    text: str = ""
    calls: list[RecordedToolRequest] = []
    cut_off: bool = False
    error: RecordedError | None = None
    input_tokens: Count = 0
    output_tokens: Count = 0
    cost: Amount | None = 0
    seconds: Amount = 0


class RecordedSignal(StrictModel):
    name: Name
    value: JsonValue = None


class EarlierCall(StrictModel):
    id: str = "call"
    name: str
    arguments: str
    outcome: Literal["success", "failed", "denied"] = "success"
    result: str


class EarlierExchange(StrictModel):
    text: str = ""
    calls: list[EarlierCall]


class EarlierTurn(StrictModel):
    prompt: str
    exchanges: list[EarlierExchange] = []
    answer: str


class RecordedPrincipal(StrictModel):
    id: Name
    roles: list[Name] = []
    tenant: Name | None = None


class Case(StrictModel):
    """One input to evaluate, with its checks and the recorded results that replace tools, people and models.

    Args:
        verdict: The feedback on the recorded run, whose result was `output`.
        summary: The summary of the session's turns before `history`.
    """

    id: Name
    workflow: Name
    input: dict[str, JsonValue]
    checks: list[Check] = []
    verdict: Literal["right", "wrong"] | None = None
    comment: str | None = None
    output: JsonValue = None
    tenant: Name | None = None
    principal: RecordedPrincipal | None = None
    summary: str | None = None
    history: list[EarlierTurn] = []
    tools: list[RecordedCall] = []
    answers: list[RecordedAnswer] = []
    signals: list[RecordedSignal] = []
    replies: list[RecordedReply] = []
    _line: int | None = PrivateAttr(None)

    @property
    def _location(self) -> str:
        return f"Line {self._line}" if self._line else f"Case {self.id}"


def read_cases(path: FilePath) -> list[Case]:
    """Read a JSON Lines file of cases. Raises InvalidInput with the line and field of a malformed case."""
    try:
        with open(path, "rb") as file:
            lines = [(number, line.removeprefix(b"\xef\xbb\xbf")) for number, line in enumerate(file, 1)]
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    return [_parse_case(number, line) for number, line in lines if line.strip()]


def write_cases(path: FilePath, cases: Iterable[Case], *, overwrite: bool = False) -> None:
    """Write cases to a JSON Lines file. An existing file, which may have manual edits, needs `overwrite=True`."""
    lines = [json.dumps(case.model_dump(exclude_unset=True), ensure_ascii=False) + "\n" for case in cases]
    try:
        with open(path, "w" if overwrite else "x", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(lines)
    except FileExistsError:
        raise InvalidInput(f"{path} exists. Choose another name, or pass overwrite=True (--overwrite).") from None
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None


def _parse_case(number: int, line: bytes) -> Case:
    try:
        case = Case.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
        reason = first["msg"].removeprefix("Value error, ").replace("at line 1 column", "at column")
        location = f", field {to_single_line(path, 100)}" if path else ""
        raise InvalidInput(f"Line {number}{location}: {to_single_line(reason, 300)}.") from None
    case._line = number
    return case
