"""Options that several commands share, and the loading of the app or client that they select."""

import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handrail.core.errors import DefinitionError, HandrailError, InvalidInput
from handrail.core.settings import Settings

if TYPE_CHECKING:
    from handrail import Client, Handrail


def _create_environment_option(flag: str, metavar: str, variable: str) -> Any:
    """Return an option that sets `variable`, so that the user's app and child processes see the value."""

    def set_variable(value: str | None) -> str | None:
        if value is not None:
            os.environ[variable] = value
        return value

    return typer.Option(flag, metavar=metavar, callback=set_variable, help=f"Overrides {variable}.")


AppOption = Annotated[str | None, _create_environment_option("--app", "MODULE:ATTRIBUTE", "HANDRAIL_APP")]
DatabaseOption = Annotated[str | None, _create_environment_option("--database-url", "URL", "HANDRAIL_DATABASE_URL")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TenantOption = Annotated[str | None, typer.Option(help="Only this tenant; '' for no tenant. Default: all.")]
ByOption = Annotated[str | None, typer.Option("--by", help="The actor in the audit trail. Default: your login.")]
LimitOption = Annotated[int, typer.Option(min=1, max=1_000_000, help="The maximum number of results.")]


class Commands(typer.Typer):
    """A command group that adds --app and --database-url to every command. Both set an environment variable."""

    def command[C: Callable[..., None]](self, *args: Any, **options: Any) -> Callable[[C], C]:
        register = super().command(*args, **options)
        shared_parameters = [
            Parameter("app", Parameter.KEYWORD_ONLY, default=None, annotation=AppOption),
            Parameter("database_url", Parameter.KEYWORD_ONLY, default=None, annotation=DatabaseOption),
        ]

        def register_command(function: C) -> C:
            @functools.wraps(function)
            def run_command(app: str | None, database_url: str | None, **arguments: Any) -> None:
                function(**arguments)

            parameters = [*signature(function).parameters.values(), *shared_parameters]
            vars(run_command)["__signature__"] = Signature(parameters)
            register(run_command)
            return function

        return register_command


def load_app() -> Handrail:
    from handrail import Handrail

    target = Settings().app
    if not target:
        raise DefinitionError("This command needs your app. Pass --app module:attribute, or set HANDRAIL_APP.")
    module_name, _, attribute = target.partition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise DefinitionError(f"Cannot load --app {target}: {_describe_import_error(error)}") from None
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, Handrail):
        apps = [f"{module_name}:{name}" for name, value in vars(module).items() if isinstance(value, Handrail)]
        advice = f"Did you mean {apps[0]}?" if apps else "That module defines no Handrail instance."
        raise DefinitionError(f"--app {target} is not a Handrail app. {advice}")
    return app


def _describe_import_error(error: Exception) -> str:
    internal = (os.path.dirname(os.path.dirname(__file__)), "<")
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not frame.filename.startswith(internal) and "importlib" not in frame.filename]
    location = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    return (str(error) if isinstance(error, HandrailError) else f"{type(error).__name__}: {error}") + location


def load_client() -> Client:
    from handrail import Client

    return load_app() if Settings().app else Client()


def parse_json(label: str, text: str) -> Any:
    """Parse a JSON argument. Numbers keep their full precision, as in an HTTP request body."""
    from handrail.batch_files import strict_json
    from handrail.batch_files.rows import InvalidRow

    try:
        return strict_json.to_storable(strict_json.parse_json(text))
    except InvalidRow as error:
        raise InvalidInput(f"{label} is not JSON ({error}). Quote a string twice, as in '\"yes\"'.") from None
