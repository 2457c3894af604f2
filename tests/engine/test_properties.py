"""Properties of the state machine and the codec, and fuzzing of the small parsers."""

import contextlib
import json
import tempfile
from datetime import date, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import handrail
from handrail import DefinitionError, Handrail, InvalidInput, NotFound, RequestClosed, SharedLimit, WrongState
from handrail.client import approval_links
from handrail.core.durations import MAX_SECONDS, parse_duration
from handrail.core.event_loop import run_sync
from handrail.core.values.codec import ANY_CODEC, Codec
from handrail.core.values.digest import compute_digest
from handrail.statemachine.states import TERMINAL_STATES, State, StepStatus, derive_run_state
from handrail.statemachine.transitions import LEGAL_TRANSITIONS
from handrail.testing import Harness

QUICK = settings(max_examples=100, deadline=None)


class AnyOrderOfCommands(RuleBasedStateMachine):
    """One run on the real engine, under any order of commands, decisions, crashes and passing time."""

    def __init__(self):
        super().__init__()
        self.paid, self.consents, self.paid_at_halt = 0, 0, None
        self.stack = contextlib.ExitStack()
        app = Handrail(f"sqlite:///{self.stack.enter_context(tempfile.TemporaryDirectory())}/unused.db")

        @app.tool(effect="write")
        def send_payment() -> None:
            self.paid += 1

        @app.workflow
        async def order_workflow() -> None:
            await send_payment()
            await handrail.sleep("1h")
            await handrail.receive("go")

        self.harness = self.stack.enter_context(Harness(app))
        self.run = self.harness.start(order_workflow)

    def teardown(self):
        self.stack.close()

    @rule(command=st.sampled_from(["pause", "resume", "resume", "cancel", "retry"]))
    def send_command(self, command):
        self.harness.drain()
        with contextlib.suppress(WrongState):
            getattr(self.run, command)()
        self.paid_at_halt = self.paid if self.run.state in ("paused", "cancelled") else None

    @rule(yes=st.booleans())
    def decide_requests(self, yes):
        for request in self.run.approvals():
            with contextlib.suppress(WrongState, RequestClosed):
                if request.kind == "in_doubt":
                    request.resolve("retry" if yes else "happened", by="dana")
                else:
                    (request.approve if yes else request.reject)(by="dana")
                self.consents += yes

    @rule(point=st.sampled_from(["before", "during", "after"]))
    def inject_crash(self, point):
        self.harness.crash(**{point: "send_payment"})

    @rule()
    def signal_and_wait(self):
        with contextlib.suppress(WrongState):
            self.run.signal("go")
        self.harness.advance("1h")

    @invariant()
    def transitions_are_legal_and_every_payment_had_consent(self):
        self.harness.drain()
        first, *transitions = [event for event in self.run.events() if event.state]
        sources = [first.state, *(event.state for event in transitions)]
        assert {
            (event.kind, source, event.state) for event, source in zip(transitions, sources, strict=False)
        } <= LEGAL_TRANSITIONS
        assert sources[-1] == self.run.state
        assert self.run.state in TERMINAL_STATES or self.run.reason
        assert self.paid <= self.consents and self.paid_at_halt in (None, self.paid)


TestAnyOrderOfCommands = AnyOrderOfCommands.TestCase
TestAnyOrderOfCommands.settings = settings(max_examples=10, stateful_step_count=10, deadline=None)


@pytest.mark.parametrize("start", State)
def test_every_state_can_reach_every_state_but_done_and_cancelled_are_final(start):
    reached = {start}
    for _ in State:
        reached |= {target for _, source, target in LEGAL_TRANSITIONS if source in reached}
    assert reached == ({start} if start in (State.DONE, State.CANCELLED) else set(State))


@QUICK
@given(st.lists(st.sampled_from(sorted(StepStatus.OPEN | StepStatus.FINISHED))), st.randoms())
def test_a_runs_state_ignores_the_order_of_its_steps_and_never_hides_an_open_request(statuses, random_source):
    state, _ = derive_run_state((status, "note") for status in statuses)
    assert state == derive_run_state((status, "note") for status in random_source.sample(statuses, len(statuses)))[0]
    assert (state == State.WAITING_FOR_APPROVAL) == bool(StepStatus.NEEDS_PERSON & set(statuses))
    assert (state == State.RUNNING) == (not StepStatus.OPEN & set(statuses))


def build_nested_strategy(leaves):
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)


TYPES = [int, float, str, bytes, Decimal, date, UUID, list[float], dict[str, int], tuple[int, str], set[int], int | str]


@QUICK
@given(st.sampled_from(TYPES).flatmap(lambda kind: st.tuples(st.just(kind), st.from_type(kind))))
def test_a_typed_value_comes_back_equal_or_is_refused(case):
    kind, value = case
    codec = Codec(kind)
    try:
        stored = codec.encode(value)
    except InvalidInput:
        assert kind not in (int, date, UUID, set[int])
        return
    json.loads(stored, parse_constant=pytest.fail)
    assert codec.decode(stored) == value and type(codec.decode(stored)) is type(value)
    assert codec.is_equivalent(codec.normalize_json(stored), stored)


@QUICK
@given(
    build_nested_strategy(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
    )
)
def test_any_json_value_comes_back_with_its_order_and_digest(value):
    back = ANY_CODEC.decode(ANY_CODEC.encode(value))
    assert json.dumps(back) == json.dumps(value) and compute_digest(back) == compute_digest(value)


@QUICK
@given(st.text() | st.text('[]{}":,0123456789.eE-nulNaIfity\\ud'), st.sampled_from([Any, *TYPES]))
def test_any_text_from_a_model_becomes_strict_json_or_is_refused(text, kind):
    with contextlib.suppress(InvalidInput):
        json.loads(Codec(kind).normalize_json(text).encode(), parse_constant=pytest.fail)


def build_token_strategy(*tokens):
    return st.text() | st.lists(st.sampled_from(tokens), max_size=6).map("".join)


@QUICK
@given(
    build_token_strategy(*"019.-e ٣", "s", "ms", "h", "day", "inf")
    | st.floats()
    | st.timedeltas()
    | st.integers()
    | st.just(10**5000)
)
def test_anything_is_a_duration_in_range_or_is_refused(value):
    with contextlib.suppress(InvalidInput):
        assert 0 <= parse_duration(value) <= MAX_SECONDS


@QUICK
@given(*[st.integers(0, 9999)] * 3)
def test_a_duration_means_what_it_says(days, minutes, rest):
    assert parse_duration(f"{days}d {minutes}m{rest} sec") == timedelta(days, rest, minutes=minutes).total_seconds()


@QUICK
@given(build_token_strategy(*"019,_./ -kM", "/s", "/min", "10/", "ms", "h") | st.integers() | st.lists(st.none()))
def test_anything_is_a_positive_rate_or_is_refused(rate):
    with contextlib.suppress(DefinitionError):
        [window] = SharedLimit("limit", rate=rate).rules.windows
        assert window.amount >= 1 and 0 < window.period <= MAX_SECONDS


def test_no_change_to_a_callback_token_completes_its_call(sqlite_app):
    tokens = []

    @sqlite_app.tool(effect="read")
    def defer_result(ctx: handrail.ToolContext) -> int:
        tokens.append(ctx.callback_token)
        return ctx.defer(timeout="1h")

    @sqlite_app.workflow
    async def order_workflow() -> int:
        return await defer_result()

    @QUICK
    @given(st.integers(0, 45), st.integers(0, 3), build_token_strategy(*"0123456789abcdef-"))
    def check_rejected(offset, removed, inserted):
        if (changed := tokens[0][:offset] + inserted + tokens[0][offset + removed :]) != tokens[0]:
            with pytest.raises(NotFound):
                sqlite_app.complete(changed, result=1)

    with Harness(sqlite_app) as harness:
        run = harness.start(order_workflow)
        check_rejected()
        assert sqlite_app.complete(tokens[0], result=2)
        harness.drain()
        assert run.result(0) == 2


def test_no_change_to_a_link_changes_what_it_allows(sqlite_app):
    link = approval_links.ApprovalLink("request", handrail.Principal("dana", roles=["finance"]), "version", 2**33)
    token = run_sync(approval_links.sign_link(sqlite_app._executor, link))
    assert run_sync(approval_links.verify_link(sqlite_app._executor, token)) == link

    @QUICK
    @given(st.integers(0, len(token)), st.integers(0, 3), build_token_strategy(*"AZaz09-_.=é"))
    def is_refused_or_the_same(offset, removed, inserted):
        with contextlib.suppress(NotFound):
            assert (
                run_sync(
                    approval_links.verify_link(
                        sqlite_app._executor, token[:offset] + inserted + token[offset + removed :]
                    )
                )
                == link
            )

    is_refused_or_the_same()
