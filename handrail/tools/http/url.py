"""A URL template whose arguments cannot change its host or the shape of its path."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import httpx

from handrail.core.errors import DefinitionError, ToolError

_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")


class UrlTemplate:
    """No error message quotes the URL, because its path or query may contain an API key."""

    def __init__(self, tool_name: str, template: str, *, allow_slashes: bool) -> None:
        self._allow_slashes = allow_slashes
        try:
            parts = urlsplit(template)
            if "{" in parts.scheme + parts.netloc or template.startswith("{"):
                raise DefinitionError("has a placeholder in its host. Only the path and the query may have them")
            if "@" in parts.netloc:
                raise DefinitionError("has a user name or password. Send credentials with headers=")
            url = httpx.URL(_PLACEHOLDER.sub("x", template))
            if url.scheme not in ("http", "https") or not url.host or parts.port == 0:
                raise ValueError
            if re.search("[{}#]", _PLACEHOLDER.sub("", template)):
                raise DefinitionError("has a # or a stray brace. Write placeholders as {name}, and escape the rest")
            self._query_pairs = parse_qsl(parts.query, keep_blank_values=True)
            if any("{" in key for key, _ in self._query_pairs):
                raise DefinitionError("has a placeholder as a query parameter's name. Write ?name={argument}")
        except DefinitionError as error:
            raise DefinitionError(f"The url of {tool_name} {error}.") from None
        except ValueError, TypeError, AttributeError, httpx.InvalidURL:
            raise DefinitionError(f"The url of {tool_name} must be text such as https://host/orders/{{id}}.") from None
        self.origin = f"{url.scheme}://{url.netloc.decode()}"
        self._path, self._query = parts.path, parts.query
        self.placeholders = list(dict.fromkeys(_PLACEHOLDER.findall(template)))
        self.query_names = {key for key, _ in self._query_pairs}
        self.fixed_values = [value for _, value in self._query_pairs if "{" not in value]

    def render_url(self, values: Mapping[str, Any], query: Mapping[str, Any]) -> httpx.URL:
        if conflicts := self.query_names & query.keys():
            raise ToolError(f"{min(conflicts)} is set by the tool, and cannot be passed.")
        path = _PLACEHOLDER.sub(lambda match: self._encode_path_segment(match[1], values.get(match[1])), self._path)
        query_text = _PLACEHOLDER.sub(lambda match: _encode_value(match[1], values.get(match[1])), self._query)
        pairs = [
            (key, _format_value(item))
            for key, value in query.items()
            for item in (value if isinstance(value, list) else [value])
            if item is not None
        ]
        query_string = "&".join(filter(None, (query_text, urlencode(pairs, quote_via=quote))))
        try:
            return httpx.URL(self.origin + path + (f"?{query_string}" if query_string else ""))
        except httpx.InvalidURL:
            raise ToolError("The arguments are too long for a URL.") from None

    def _encode_path_segment(self, name: str, value: object) -> str:
        # Escaping is not sufficient, because many servers and proxies decode a path before they route it.
        segments = re.split("%2F|%5C", encoded := _encode_value(name, value))
        if len(segments) > 1 and not self._allow_slashes:
            raise ToolError(f"{name} goes in the URL's path, so it cannot contain a slash.")
        if any(segment in ("", ".", "..") for segment in segments):
            raise ToolError(f'{name} goes in the URL\'s path, so no part of it can be empty, "." or "..".')
        return encoded


def _encode_value(name: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ToolError(f"{name} goes in the URL, so it must be text, a number or a boolean.")
    return quote(_format_value(value), safe="")


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
