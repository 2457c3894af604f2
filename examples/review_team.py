"""A review team: two engineers each propose a fix, and a lead chooses one and opens a change, with approval.

    python examples/review_team.py

The models are scripted. For a real model, set MODEL=anthropic:claude-sonnet-5-5 and that provider's key.
"""

import os

from pydantic import BaseModel

from handrail import Handrail, Review
from handrail.testing import ScriptedModel, call

app = Handrail()


class Proposal(BaseModel):
    fix: str
    risk: str


@app.tool(effect="read")
def list_slow_queries() -> list[str]:
    """List the slowest queries of the last hour."""
    return ["SELECT * FROM orders WHERE email = ? -- 2.4 s, a full scan"]


@app.tool(effect="write")
def open_change(title: str) -> str:
    """Open a change request."""
    return f"Opened: {title}"


def define_engineer(name: str, preference: str, scripted_proposal: Proposal):
    return app.agent(
        name,
        model=os.environ.get("MODEL", ScriptedModel(call("list_slow_queries"), scripted_proposal)),
        instructions=f"Find the cause, and propose one fix. You prefer {preference}.",
        tools=[list_slow_queries],
        output=Proposal,
    )


script = ScriptedModel(
    call("open_change", title="Index orders by email"),
    "I opened a change to index orders by email.",
    review={"choice": "database_engineer", "reason": "It removes the cause, and cannot show stale orders."},
)

lead = app.agent(
    "lead",
    model=os.environ.get("MODEL", script),
    instructions="You lead the team. Open a change for the fix that is best for its risk.",
    tools=[open_change],
    strategy=Review(
        define_engineer(
            "database_engineer", "schema changes", Proposal(fix="Index orders by email.", risk="Slower writes.")
        ),
        define_engineer("web_engineer", "application changes", Proposal(fix="Cache the page.", risk="Stale orders.")),
    ),
)


def main() -> None:
    run = lead.start("The orders page takes three seconds to load.")
    while run.wait() == "waiting_for_approval":
        for request in run.approvals():  # in real use a person decides, with: handrail approve ID
            print(f"  {request.reason}: {request.arguments}")
            request.approve(by="example")
    for note in run.whiteboard():
        print(f"  {note.author}, {note.kind}: {note.text}")
    outcome = run.outcome()
    print(f"{outcome.status}: {outcome.output or outcome.message}")


if __name__ == "__main__":
    main()
