"""The bodies of requests and responses. The class names are the schema names of the OpenAPI document."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, model_validator

from handrail.client.feedback import MAX_COMMENT_CHARS
from handrail.client.start import MAX_PRIORITY
from handrail.core.errors import InvalidInput
from handrail.core.text import MAX_NAME_CHARS

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
DurationField = Annotated[StrictFloat | str | None, Field(description='Seconds from now, or text such as "15m".')]
_VALUE_FIELD_BY_DECISION = {"approve": "arguments", "answer": "value", "happened": "result"}


class StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid")


class DelegatedBody(StrictBody):
    on_behalf_of: Name | None = Field(None, description="A person to act for. Needs the scope `delegate`.")
    roles: list[Name] = Field(default_factory=list, max_length=100, description="That person's, among the key's own.")


class StartBody(DelegatedBody):
    workflow: Name
    id: Name | None = None
    tenant: Name | None = None
    session: Name | None = None
    shared_session: StrictBool = Field(False, description="On a first turn: other principals may join it.")
    queue: Name | None = None
    priority: StrictInt = Field(0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    delay: DurationField = None
    deadline: DurationField = None
    tags: dict[str, str] | list[Name] | None = None

    def get_start_options(self, idempotency_key: str | None) -> dict[str, Any]:
        if self.id and idempotency_key not in (None, self.id):
            raise InvalidInput("The Idempotency-Key becomes the id, so give only one of the two.")
        return {name: getattr(self, name) for name in StartBody.model_fields} | {"id": self.id or idempotency_key}


class NewRun(StartBody):
    input: Any = Field(default_factory=dict, description="An object is keyword arguments; else the one argument.")


class Bounds(StrictBody):
    concurrency: int | None = Field(None, ge=1, le=2**30)
    max_cost: float | None = Field(None, ge=0, description="In US dollars.")
    max_failure_rate: float | None = Field(None, ge=0, le=1)

    def get_limits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Bounds.model_fields}


class NewBatch(StartBody, Bounds):
    items: list[Any] = Field(min_length=1)


class Upload(Bounds):
    workflow: Name
    id: Name | None = None
    tenant: Name | None = None
    format: Literal["csv", "tsv", "jsonl", "json"] | None = Field(None, description="Default: by the first line.")
    encoding: Name = "utf-8-sig"
    delimiter: str | None = None
    map: list[Annotated[str, Field(pattern="^[^=]+=.+$")]] = Field(default_factory=list, description="ARG=COLUMN")


class NewDecision(DelegatedBody):
    decision: Literal["approve", "reject", "answer", "happened", "retry", "failed"]
    version: str | None = Field(None, description="Of the request as it was read. Needed once it has been edited.")
    comment: str | None = Field(None, max_length=MAX_COMMENT_CHARS)
    reason: str | None = Field(None, max_length=MAX_COMMENT_CHARS, description="Another name for `comment`.")
    arguments: dict[str, Any] | None = Field(None, description="With `approve`: the arguments to change.")
    value: Any = Field(None, description="With `answer`.")
    result: Any = Field(None, description="With `happened`: what the tool would have returned.")

    @model_validator(mode="after")
    def _reject_unused_fields(self) -> Self:
        for decision, name in _VALUE_FIELD_BY_DECISION.items():
            if decision != self.decision and getattr(self, name) is not None:
                raise ValueError(f'{name} goes only with the decision "{decision}"')
        if self.comment and self.reason:
            raise ValueError("give a comment or a reason, not both")
        return self

    @property
    def decision_value(self) -> Any:
        return getattr(self, _VALUE_FIELD_BY_DECISION.get(self.decision, "value"))


class Resume(StrictBody):
    repeat_writes: StrictBool = Field(False, description="Allow a write that may repeat one from before a retry.")


class Cancel(StrictBody):
    undo: StrictBool = Field(True, description="Whether an open saga's writes are undone first.")


class Fork(StrictBody):
    step: StrictInt | None = Field(None, ge=1, description="The first step to perform again. Default: all.")
    repeat_writes: StrictBool = False
    id: Name | None = None


class Callback(StrictBody):
    result: Any = None
    error: str | None = Field(None, description="Says that the call did not happen.")


class Accepted(BaseModel):
    accepted: bool


class Started(BaseModel):
    id: str
    workflow: str
    tenant: str | None


class WorkflowInfo(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
