"""A research planner: it plans, looks topics up in parallel, finds that one is missing, and revises the plan.

    python examples/research_planner.py

The model is scripted. For a real model, set MODEL=anthropic:claude-sonnet-5-5 and that provider's key.
"""

import os

from handrail import Handrail, Limits, PlanAndExecute, ToolError
from handrail.testing import ScriptedModel, call

# These figures are fictional.
LIBRARY = {
    "heat pump": "A heat pump costs $9,000 to install and $600 a year to run.",
    "gas boiler": "A gas boiler costs $3,000 to install and $1,100 a year to run.",
    "grants": "A grant pays $4,000 towards a heat pump.",
}

app = Handrail()


@app.tool(effect="read", rate="5/s")
def look_up(topic: str) -> str:
    """Read the library's entry on "heat pump", "gas boiler" or "grants"."""
    if topic not in LIBRARY:
        raise ToolError(f"The topics are: {', '.join(LIBRARY)}.")
    return LIBRARY[topic]


def build_plan(*topics):
    return {"steps": [{"id": topic.replace(" ", "-"), "goal": topic, "tools": ["look_up"]} for topic in topics]}


script = ScriptedModel(
    "With the grant, the heat pump costs $2,000 more and saves $500 a year, so it pays back in four years.",
    route={"route": "plan"},
    plan=build_plan("heat pump", "gas boiler"),
    step=[
        lambda conversation: call("look_up", topic=conversation.turns[0].rpartition("Your step: ")[2]),
        lambda conversation: conversation.turns[-1][0].content,
    ],
    reflect=[
        {"score": 0.5, "gap": "Grants are left out.", "revision": build_plan("heat pump", "gas boiler", "grants")},
        {"score": 0.9},
    ],
)

research = app.agent(
    "research",
    model=os.environ.get("MODEL", script),
    instructions="You research questions from the library, and give figures.",
    tools=[look_up],
    strategy=PlanAndExecute(),
    limits=Limits(turns=25, on_exceeded="partial"),
)


def main() -> None:
    run = research.start("When does a heat pump pay back, against a gas boiler?")
    while run.wait() == "waiting_for_approval":  # the planner has no new plan, and asks for advice
        for request in run.approvals():
            print(request.reason)
            request.reject(by="example")
    for step in run.steps():
        if step.name == "look_up":
            print(f"  looked up {step.input}")
    outcome = run.outcome()
    print(f"{outcome.status}, after {run.usage.model_calls} model calls: {outcome.output or outcome.message}")


if __name__ == "__main__":
    main()
