"""Commands for agents' sessions and long-term memory."""

from typing import Annotated

import typer

from handrail.cli.options import Commands, JsonOption, TenantOption, load_client
from handrail.cli.terminal import print_json, print_result, print_table, print_text
from handrail.core.principal import parse_tenant_option
from handrail.core.text import format_age, shorten_id, to_single_line

session_commands = Commands(no_args_is_help=True, help="List, show and delete agent sessions.")
memory_commands = Commands(no_args_is_help=True, help="List and delete entries of agents' long-term memory.")

SessionArgument = Annotated[str, typer.Argument(metavar="ID", help="A session's id.")]
EntryArgument = Annotated[str, typer.Argument(metavar="ID", help="An entry's id.")]
LimitOption = Annotated[int, typer.Option(min=1, help="The maximum number of rows.")]


@session_commands.command("list")
def list_sessions(tenant: TenantOption = None, limit: LimitOption = 50, as_json: JsonOption = False) -> None:
    """List sessions, newest first."""
    records, rows = [], []
    for session in load_client().sessions(tenant=parse_tenant_option(tenant), limit=limit):
        records.append({key: value for key, value in vars(session).items() if not key.startswith("_")})
        expiry = "in a turn" if session.busy else f"{session.expires_at:%Y-%m-%d %H:%M}"
        rows.append([session.id, session.tenant or "", str(session.last_turn), expiry])
    return print_json(records) if as_json else print_table(["ID", "TENANT", "TURNS", "EXPIRES (UTC)"], rows)


@session_commands.command("show")
def show_session(id: SessionArgument, tenant: TenantOption = None, as_json: JsonOption = False) -> None:
    """Print a session's turns."""
    turns = load_client().get_session(id, tenant=parse_tenant_option(tenant), prefix=True).history()
    if as_json:
        return print_json(turns)
    for turn in turns:
        heading = f"Turn {turn.number}, {turn.at:%Y-%m-%d %H:%M} UTC, run {shorten_id(turn.run_id)}: {turn.status}"
        print_text(heading, "dim")
        print_text(f"> {turn.prompt}", "bold")
        for call in turn.calls:
            print_text(
                f"  {call['name']} {to_single_line(call['arguments'], 80)} → {to_single_line(call['result'], 80)}",
                "dim",
            )
        print_text(f"{turn.answer}\n")
        if turn.summary:
            print_text(f"Summary up to here: {turn.summary}\n", "cyan")
    return None


@session_commands.command("delete")
def delete_session(id: SessionArgument, tenant: TenantOption = None, as_json: JsonOption = False) -> None:
    """Delete a session's history. ID must be the full id, not a prefix."""
    load_client().get_session(id, tenant=parse_tenant_option(tenant)).delete()
    print_result({"deleted": id}, f"Deleted the session {id}.", as_json)


@memory_commands.command("list")
def list_entries(
    memory: Annotated[str | None, typer.Argument(metavar="[MEMORY]", help="A memory's name.")] = None,
    tenant: TenantOption = None,
    principal: Annotated[str | None, typer.Option(help="Only this principal's entries.")] = None,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List entries, newest first."""
    client, rows = load_client(), []
    entries = client.memories(memory=memory, tenant=parse_tenant_option(tenant), principal=principal, limit=limit)
    for entry in entries:
        owner = f"session {entry.session}" if entry.session else "anonymous" if entry.is_anonymous else ""
        text = f"{entry.text} ({entry.source})"
        rows.append(
            [entry.id[:10], entry.memory, entry.tenant or "", entry.principal or owner, format_age(entry.at), text]
        )
    headings = ["ID", "MEMORY", "TENANT", "OWNER", "STORED", "TEXT AND SOURCE"]
    return print_json(entries) if as_json else print_table(headings, rows)


@memory_commands.command("delete")
def delete_entry(id: EntryArgument, tenant: TenantOption = None, as_json: JsonOption = False) -> None:
    """Delete one entry."""
    entry = load_client().forget(id, tenant=parse_tenant_option(tenant), prefix=True)
    print_result(entry, f"Deleted: {entry.text}", as_json)
