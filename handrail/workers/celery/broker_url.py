"""Turns a broker URL into Celery settings. It imports no Celery, and its errors never quote a password."""

import ssl
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from handrail.core.errors import DefinitionError

VERIFIED_TLS = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}

_EXAMPLES = "Use redis://host:6379/0, rediss://host:6380/0 or sentinel://host1;sentinel://host2/0?master_name=NAME."
_FILE_PARAMETERS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_CHOICES: dict[str, dict[str, object]] = {
    "ssl_cert_reqs": {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE},
    "ssl_check_hostname": {"true": True, "false": False},
}
_TLS_PARAMETERS = (*_FILE_PARAMETERS, *_TLS_CHOICES, "ssl_ca_data", "ssl_ciphers", "ssl_password")
_SENTINEL_PARAMETERS = ("master_name", "sentinel_username", "sentinel_password")
_KOMBU_PARAMETERS = ("connect_timeout", "credential_provider", "virtual_host")


def parse_broker_url(broker_url: str) -> dict[str, Any]:
    """Return `broker_url`, `broker_use_ssl` and `broker_transport_options`.

    Parameters move from the URL into those settings, because Flower reads them only there, and Kombu would let any
    `ssl_` parameter replace all of `broker_use_ssl`.
    """
    scheme = broker_url.partition("://")[0].lower()
    if scheme not in ("redis", "rediss", "sentinel"):
        if "://" not in broker_url:
            raise DefinitionError(f"broker_url has no scheme. {_EXAMPLES}")
        return {"broker_url": broker_url, "broker_use_ssl": False, "broker_transport_options": {}}
    nodes = [_parse_node(text, scheme) for text in broker_url.split(";") if text]
    parameters = {name: value for node in nodes for name, value in parse_qsl(node.query, keep_blank_values=True)}
    allowed = (*_TLS_PARAMETERS, *_KOMBU_PARAMETERS, *(_SENTINEL_PARAMETERS if scheme == "sentinel" else ()))
    if unknown := parameters.keys() - allowed:
        raise DefinitionError(f"broker_url has the parameter {min(unknown)!r}. {scheme}:// takes {', '.join(allowed)}.")
    tls_options = _parse_tls_options(parameters, is_required=scheme == "rediss")
    transport_options = {}
    if scheme == "sentinel":
        nodes, transport_options = _share_master_login(nodes), _parse_sentinel_options(parameters, tls_options)
    query = urlencode({name: parameters[name] for name in _KOMBU_PARAMETERS if name in parameters})
    return {
        "broker_url": ";".join(f"{scheme}://{node.netloc}{node.path}{query and '?'}{query}" for node in nodes),
        "broker_use_ssl": tls_options or False,
        "broker_transport_options": transport_options,
    }


def _parse_node(text: str, scheme: str) -> SplitResult:
    try:
        node = urlsplit(text.strip())
        node.port  # noqa: B018 (raises ValueError unless the port is a number)
        is_valid = node.scheme == scheme and not node.fragment and (node.path.strip("/") or "0").isdecimal()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise DefinitionError(
            f"broker_url cannot be parsed. Each server is {scheme}://[user:password@]host[:port][/database_number], "
            "servers are separated by semicolons, and a password must be percent-encoded."
        )
    return node


def _parse_tls_options(parameters: dict[str, str], *, is_required: bool) -> dict[str, Any]:
    options: dict[str, Any] = {name: parameters[name] for name in _TLS_PARAMETERS if name in parameters}
    for name, value in options.items():
        if name in _FILE_PARAMETERS:
            options[name] = str(Path(value).expanduser().absolute())
            if not value or not Path(options[name]).exists():
                raise DefinitionError(f"broker_url has {name}={value!r}, which does not exist.")
        elif choices := _TLS_CHOICES.get(name):
            options[name] = choices.get(value.lower().removeprefix("cert_"))
            if options[name] is None:
                raise DefinitionError(f"broker_url has {name}={value!r}. Use one of {', '.join(choices)}.")
    return VERIFIED_TLS | options if options or is_required else {}


def _share_master_login(nodes: list[SplitResult]) -> list[SplitResult]:
    """Copy the master's login and database number to every node, since Kombu reads them from the node it tries."""
    logins = {node.netloc.rpartition("@")[0] for node in nodes} - {""}
    databases = {node.path.strip("/") for node in nodes} - {""}
    if len(logins) > 1 or len(databases) > 1:
        raise DefinitionError("broker_url gives its Sentinels different logins or database numbers. Give them once.")
    prefix, path = "".join(f"{login}@" for login in logins), f"/{''.join(databases) or 0}"
    return [node._replace(netloc=prefix + node.netloc.rpartition("@")[2], path=path) for node in nodes]


def _parse_sentinel_options(parameters: dict[str, str], tls_options: dict[str, Any]) -> dict[str, Any]:
    if not parameters.get("master_name"):
        raise DefinitionError("A sentinel:// broker_url needs the master's name. Add ?master_name=NAME.")
    login = {name: parameters.get(f"sentinel_{name}") for name in ("username", "password")}
    tls = {"ssl": True, **tls_options} if tls_options else {}
    return {"master_name": parameters["master_name"], "sentinel_kwargs": login | tls}
