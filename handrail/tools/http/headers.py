"""A user's request headers. They contain credentials, so no error message quotes their values."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping

from handrail.core.errors import DefinitionError, ToolError, Unavailable
from handrail.core.values.callables import get_signature
from handrail.tools.context import ToolContext

Headers = Mapping[str, str] | Callable[[ToolContext], Mapping[str, str] | Awaitable[Mapping[str, str]]]

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"([!-~]([ \t!-~]*[!-~])?)?")


def validate_headers(owner: str, headers: object, error_type: type[Exception] = DefinitionError) -> dict[str, str]:
    """Validate `headers` before the HTTP library does, because its error quotes the value."""
    if not isinstance(headers, Mapping):
        raise error_type(f"The headers of {owner} must be a dict, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise error_type(f"A header of {owner} has a name that HTTP does not allow. Use letters, digits and -.")
        if not (isinstance(value, str) and _VALUE.fullmatch(value)):
            raise error_type(f"The {name} header of {owner} must be one line of ASCII text with no space around it.")
    return dict(headers)


class HeaderSource:
    def __init__(self, tool_name: str, headers: Headers | None) -> None:
        self._name = tool_name
        self._headers = headers if callable(headers) else validate_headers(tool_name, headers or {})
        if callable(headers):
            try:
                get_signature(headers).bind(None)
            except TypeError:
                raise DefinitionError(f"The headers= function of {tool_name} must take one argument, ctx.") from None

    async def get_headers(self, ctx: ToolContext) -> Mapping[str, str]:
        source = self._headers
        if not callable(source):
            return source
        try:
            # A sync function may block, for example on a secret store.
            returned = source(ctx) if inspect.iscoroutinefunction(source) else await asyncio.to_thread(source, ctx)
            headers = await returned if inspect.isawaitable(returned) else returned
        except ToolError:
            raise
        except Exception as error:
            error_type = Unavailable if isinstance(error, ConnectionError | TimeoutError) else ToolError
            raise error_type(
                f"{self._name} was not sent: its headers= function raised {type(error).__name__}."
            ) from None
        return validate_headers(self._name, headers, ToolError)
