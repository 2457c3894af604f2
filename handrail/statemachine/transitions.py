"""The legal state transitions. Transaction's guard and the diagram in the docs both derive from this machine."""

from transitions import Machine

from handrail.statemachine.states import WAITING_STATES, State

_ACTIVE_STATES = (State.RUNNING, *WAITING_STATES)
_TRANSITIONS: list[tuple[str, tuple[State, ...], tuple[State, ...]]] = [
    ("claim", (State.PENDING,), (State.RUNNING,)),
    ("wait", _ACTIVE_STATES, WAITING_STATES),
    ("proceed", WAITING_STATES, (State.RUNNING,)),
    ("wake", WAITING_STATES, (State.PENDING,)),
    ("hand_back", _ACTIVE_STATES, (State.PENDING,)),
    ("rescue", _ACTIVE_STATES, (State.PENDING,)),
    ("pause", (State.PENDING, *_ACTIVE_STATES), (State.PAUSED,)),
    ("resume", (State.PAUSED,), (State.PENDING, State.RUNNING, State.WAITING)),
    ("finish", _ACTIVE_STATES, (State.DONE,)),
    ("fail", _ACTIVE_STATES, (State.FAILED,)),
    ("retry", (State.FAILED,), (State.PENDING,)),
    ("cancel", (State.PENDING, *_ACTIVE_STATES, State.PAUSED), (State.CANCELLED,)),
]

machine = Machine(
    model=[],
    states=[state.value for state in State],
    initial=State.PENDING.value,
    auto_transitions=False,
    transitions=[
        {"trigger": cause, "source": source.value, "dest": target.value}
        for cause, sources, targets in _TRANSITIONS
        for source in sources
        for target in targets
        if source != target
    ],
)

# All runs share this table, because a Machine per run would cost more than the step that it guards.
LEGAL_TRANSITIONS: frozenset[tuple[str, str, str]] = frozenset(
    (cause, str(edge.source), str(edge.dest)) for cause in machine.events for edge in machine.get_transitions(cause)
)


def render_diagram() -> str:
    """Return Mermaid source. The four active states share their exits, so they are drawn as one node."""
    nodes = {state.value: "active" if state in _ACTIVE_STATES else state.value for state in State}
    arrows: dict[tuple[str, str], set[str]] = {}
    for cause, source, target in LEGAL_TRANSITIONS:
        arrows.setdefault((nodes[source], nodes[target]), set()).add(cause)
    lines = ["stateDiagram-v2", f'state "{" / ".join(_ACTIVE_STATES)}" as active', f"[*] --> {machine.initial}"]
    lines += [f"{a} --> {b}: {', '.join(sorted(causes))}" for (a, b), causes in sorted(arrows.items())]
    return "\n    ".join(lines)
