"""Runs an agent invocation: take the snapshot, recall memories, follow the strategy, and store the results."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from handrail.agents.conversation import ConversationBuffer
from handrail.agents.definition import AgentDefinition
from handrail.agents.invocation import AgentInvocation, AgentRole, InternalCall
from handrail.agents.json_text import accept_arguments
from handrail.agents.loop import run_agent_loop
from handrail.agents.memory.history import build_turn, record_fork_turn
from handrail.agents.memory.long_term import recall_memories, store_conclusions
from handrail.agents.snapshot import AgentSnapshot, build_snapshot
from handrail.agents.strategies.planning import Planner
from handrail.agents.strategies.teams import run_pipeline, run_review, run_supervisor
from handrail.agents.tool_dispatch import format_outcome, format_output, mark_partial
from handrail.client.records import Note, Outcome
from handrail.core.errors import HandrailError, InvalidInput
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import strip_marks
from handrail.engine.runtime.replay import Replay
from handrail.engine.steps import ActiveStep, StepKind
from handrail.models.base import Conversation
from handrail.statemachine.states import State
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX

_STRATEGIES: dict[str, Callable[..., Awaitable[Outcome[Any]]]] = {
    "plan": lambda invocation, **settings: Planner(invocation, **settings).run_rounds(),
    "supervisor": run_supervisor,
    "pipeline": run_pipeline,
    "review": run_review,
}


async def run_root_agent(replay: Replay, agent: AgentDefinition, input: Any, input_error: str | None) -> Outcome[Any]:
    """Run an agent that was started as a run or awaited by a workflow. `input` is its prompt or its typed input."""
    input_json = None if agent.takes_text else agent.contract.arguments.dump_for_display(input)

    def take_snapshot(step: ActiveStep) -> Awaitable[object]:
        if input_error:
            raise InvalidInput(f"Bad input for {agent.name}: {input_error}")
        return build_snapshot(agent, step, input, input_json, is_root=True)

    setup_call = InternalCall(f"{agent.name}.setup", take_snapshot)
    snapshot = AgentSnapshot.decode(await replay.request_step(setup_call, compute_digest(input)))
    prompt = input if snapshot.prompt is None else snapshot.prompt
    invocation = AgentInvocation(replay, agent, snapshot, prompt, _run_sub_agent)
    if invocation.history and invocation.history.tokens > snapshot.context.history:
        buffer = ConversationBuffer(invocation, f"{agent.name}.history", 0, Conversation(None, [], []))
        await buffer.summarize_history(snapshot.context.history // 2)
    try:
        outcome = await _run_strategy(invocation)
    except HandrailError as error:
        # The engine stores the turn of a failed run, but a workflow may catch the error and continue.
        if invocation.writes and snapshot.revision > 1 and replay.spec.workflow != agent.name:
            await _store_turn(invocation, State.FAILED, f"[This turn ended with no answer: {error.code}.]", "failed")
        raise
    if outcome.status == "partial" and snapshot.output is None:
        outcome = replace(outcome, output=f"{outcome.output}\n\n[Partial answer. {outcome.message}]".lstrip())
    await _store_turn(invocation, outcome.status, format_output(outcome.output))
    if outcome.code or outcome.evidence:  # The step key hashes the message, so rewording one breaks replay.
        report = {name: getattr(outcome, name) for name in ("status", "code", "message", "evidence")}
        await invocation.run_step("outcome", lambda _: report, compute_digest(report), StepKind.OUTCOME)
    return outcome


async def _run_sub_agent(
    parent: AgentInvocation, name: str, key: object, role: AgentRole, input_json: str, text: str | None = None
) -> Outcome[Any]:
    """Run the agent `name`. Its input is `text` if it takes text and that is not None, and otherwise `input_json`."""
    agent = parent.agent.find_agent(name)

    def take_snapshot(step: ActiveStep) -> Awaitable[object]:
        if (agent.takes_text and text is not None) or agent.is_removed:
            return build_snapshot(agent, step, text, text, is_root=False)
        codec = agent.contract.arguments
        try:
            input = codec.decode(stored := accept_arguments(codec, input_json))
        except InvalidInput as error:
            raise InvalidInput(f"{BAD_ARGUMENTS_PREFIX}{name}: {error}") from None
        input, prompt = (input["prompt"],) * 2 if agent.takes_text else (input, strip_marks(stored))
        return build_snapshot(agent, step, input, prompt, is_root=False)

    snapshot = AgentSnapshot.decode(await parent.request_step(InternalCall(f"{name}.setup", take_snapshot), key))
    invocation = AgentInvocation(parent.replay, agent, snapshot, snapshot.prompt or "", _run_sub_agent, role, parent)
    if role.board is None:
        return await _run_strategy(invocation)
    await role.board.post_note(Note(parent.agent.name, "task", invocation.input, to=name))
    try:
        outcome = await _run_strategy(invocation)
    except HandrailError as error:
        await role.board.post_note(Note(name, "result", str(error), to=parent.agent.name, status="error"))
        raise
    await role.board.post_note(Note(name, "result", format_outcome(outcome), parent.agent.name, outcome.status))
    return outcome


async def _run_strategy(invocation: AgentInvocation) -> Outcome[Any]:
    snapshot, memories, input = invocation.snapshot, invocation.agent.memories, invocation.input
    recalled = snapshot.recalls and await invocation.run_step("recall", partial(recall_memories, memories, input))
    if recalled:
        invocation.prompt = f"{recalled}\n\n{input}"
    if snapshot.strategy:
        settings = dict(snapshot.strategy)
        outcome = await _STRATEGIES[settings.pop("kind")](invocation, **settings)
    else:
        outcome = await run_agent_loop(invocation, invocation.prompt)
    if disabled_tools := ", ".join(invocation.tool_usage.disabled_tools):
        message = f"It lacks what {disabled_tools} would have given or done, as that kept failing."
        outcome = mark_partial(outcome, "tool_unavailable", message)
    if snapshot.learns and invocation.conclusions and outcome.status == "success":
        targets = [memory for memory in memories if memory.name == snapshot.learns[0]]
        await invocation.run_step("memorise", partial(store_conclusions, targets, invocation.conclusions))
    return outcome


async def _store_turn(invocation: AgentInvocation, status: str, answer: str, key: str = "") -> None:
    if history := invocation.history:
        agent, exchanges, writes = invocation.agent.name, invocation.exchanges, invocation.writes
        turn = build_turn(agent, status, invocation.input, exchanges, answer, writes)
        lifetime = invocation.snapshot.context.lifetime
        await invocation.run_step("session", lambda step: history.store_turn(step, turn, lifetime), key)
        record_fork_turn(invocation.replay, turn)
