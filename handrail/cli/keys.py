"""Commands that manage API keys and sign-in links."""

import sys
from typing import Annotated

import typer

from handrail.cli.options import Commands, JsonOption, load_client
from handrail.cli.terminal import print_json, print_result, print_table
from handrail.core.errors import InvalidInput
from handrail.core.principal import parse_tenant_option
from handrail.core.text import format_age

commands = Commands(help="Manage keys for the HTTP API and the console.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The user or service in the audit trail.")]


@commands.command("create")
def create_key(
    name: NameArgument,
    scope: Annotated[list[str], typer.Option(help="submit, read, approve, admin or delegate; may be repeated.")],
    role: Annotated[list[str] | None, typer.Option(help="For approval policies and tools; may be repeated.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Restrict it to this tenant. Default: all.")] = None,
    no_tenant: Annotated[bool, typer.Option("--no-tenant", help="Restrict it to data with no tenant.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Create a key and print it."""
    if tenant == "" or (no_tenant and tenant is not None):
        raise InvalidInput(f"Pass either --tenant NAME or --no-tenant, got --tenant {tenant!r}.")
    key_tenant = None if no_tenant else parse_tenant_option(tenant)
    key = load_client().keys.create(name, scope, roles=role or (), tenant=key_tenant)
    if as_json:
        return print_json({"name": name, "key": key})
    print(key)
    return print("Save this key now: only its hash is stored.", file=sys.stderr)


@commands.command("list")
def list_keys(as_json: JsonOption = False) -> None:
    """List the keys, without their secrets."""
    keys, rows = load_client().keys.all(), []
    for key in keys:
        tenant = key.tenant or ("(all)" if key.all_tenants else "(none)")
        revoked = format_age(key.revoked_at) if key.revoked_at else ""
        rows.append(
            [key.name, ", ".join(key.scopes), ", ".join(key.roles), tenant, format_age(key.created_at), revoked]
        )
    headings = ["NAME", "SCOPES", "ROLES", "TENANT", "CREATED", "REVOKED"]
    return print_json(keys) if as_json else print_table(headings, rows)


@commands.command("revoke")
def revoke_key(name: NameArgument, as_json: JsonOption = False) -> None:
    """Revoke a key and its console sessions."""
    load_client().keys.revoke(name)
    print_result({"revoked": name}, f"The key {name} is revoked.", as_json)


@commands.command("login")
def print_login_url(
    name: NameArgument,
    expires: Annotated[str, typer.Option(help="The lifetime of the link.")] = "1d",
    as_json: JsonOption = False,
) -> None:
    """Print a link that signs one browser in to the console."""
    url = load_client().keys.login_url(name, expires=expires)
    return print_json({"url": url}) if as_json else print(url)


@commands.command("revoke-links")
def revoke_links(as_json: JsonOption = False) -> None:
    """Revoke all signed approval links."""
    load_client().keys.revoke_links()
    print_result({"revoked": "links"}, "All approval links are revoked.", as_json)
