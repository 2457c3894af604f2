"""The public options that define when a tool call needs approval and who may decide."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError
from handrail.core.principal import normalize_names
from handrail.engine.commands.approvals import ApprovalPolicy


@dataclass(frozen=True, kw_only=True)
class Approval:
    """The approval policy of a tool or a question.

    Args:
        when: A predicate of any of the tool's arguments and `ctx`. Approval is needed if it returns true or raises.
        approvers: Users ("user:dana") and roles ("role:finance" or "finance") that may decide. Default: anyone.
        quorum: The number of approvals that a request needs.
        expires: The time after which an undecided request expires.
        escalate_after: The time after which a notice is sent and `escalate_to` may also decide.
        allow_edit: Whether an approver may change the call's arguments.
        allow_self: Whether the run's own principal may approve. It may always reject.
    """

    when: Callable[..., object] | None = None
    approvers: Collection[str] | None = None
    quorum: int = 1
    expires: Duration | None = None
    escalate_after: Duration | None = None
    escalate_to: Collection[str] | None = None
    allow_edit: bool = True
    allow_self: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.quorum, int) or self.quorum < 1:
            raise DefinitionError(f"quorum must be an integer of 1 or more, got {self.quorum!r}.")
        if self.approvers is not None and not self.policy.approvers:
            raise DefinitionError("approvers is empty. List a user or a role, or omit it to let anyone decide.")
        if self.expires_in == 0:
            raise DefinitionError(f"expires must be above zero, got {self.expires!r}.")
        policy = self.policy
        if self.escalate_to is not None and (policy.escalate_after is None or not policy.escalate_to):
            raise DefinitionError('escalate_to needs a user or a role, and a delay such as escalate_after="4h".')
        if policy.escalate_after is not None and policy.escalate_after >= (self.expires_in or float("inf")):
            raise DefinitionError("escalate_after must be shorter than expires, or the request never escalates.")
        approvers = policy.apply_escalation(float("inf")).approvers
        if 0 < len(approvers) < self.quorum and all(name.startswith("user:") for name in approvers):
            raise DefinitionError(f"A quorum of {self.quorum} needs that many approvers; {len(approvers)} are named.")

    @property
    def expires_in(self) -> float | None:
        """`expires` in seconds."""
        return None if self.expires is None else parse_duration(self.expires, "expires")

    @property
    def policy(self) -> ApprovalPolicy:
        """The part of these options that is stored with a request."""
        return ApprovalPolicy(
            approvers=_qualify_names("approvers", self.approvers),
            quorum=self.quorum,
            allow_edit=self.allow_edit,
            allow_self=self.allow_self,
            escalate_after=None
            if self.escalate_after is None
            else parse_duration(self.escalate_after, "escalate_after"),
            escalate_to=_qualify_names("escalate_to", self.escalate_to),
        )


def _qualify_names(option: str, approvers: Collection[str] | None) -> tuple[str, ...]:
    """Treat a name without a prefix as a role, so that a user cannot gain a role by choosing it as an id."""
    qualified = {
        name if name.startswith(("user:", "role:")) else f"role:{name}"
        for name in normalize_names("An approver", approvers or ())
    }
    if empty := qualified & {"user:", "role:"}:
        raise DefinitionError(f'{option} has "{min(empty)}" with no name. Write "user:dana" or "role:finance".')
    return tuple(sorted(qualified))
