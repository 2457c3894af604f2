"""Parses the database URLs of libpq and of SQLAlchemy's drivers. Errors and descriptions never show a password."""

import re
from itertools import zip_longest
from pathlib import Path
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from handrail.core.errors import DefinitionError

_EXAMPLES = "Use sqlite:///handrail.db or postgresql://user:password@host/database."
_UNPARSABLE = f"The database URL cannot be read. {_EXAMPLES} Percent-encode any @, :, / or ? in the password."

# SQLAlchemy's own pattern takes one host, so the host list is cut out first.
_POSTGRES_URL = re.compile(
    r"""
    (?P<prefix>
        postgres(?:ql)?(?:\+\w+)?://
        # The login. In host:5432/db?user=a@b, what follows the colon is a port and no password.
        (?:[^:/?]*(?::(?!\d+[,/][^@]*\?\w+=)[^@]*)?@)?
    )
    (?P<hosts>[^/?]*)
    (?P<rest>.*)
    """,
    re.VERBOSE,
)
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:@\[\]]*))(?::(?P<port>\d*))?")

# Parameters of asyncpg and pg8000, by their names in libpq.
_RENAMED_PARAMETERS = {"database": "dbname", "ssl": "sslmode", "timeout": "connect_timeout"}
# These configure the user's own driver, and say nothing about how to reach the server.
_IGNORED_PARAMETERS = (
    "async_fallback", "autocommit", "command_timeout", "max_cacheable_statement_size", "max_cached_statement_lifetime",
    "plugin", "prepare_threshold", "prepared_statement_cache_size", "statement_cache_size", "tcp_keepalive",
)  # fmt: skip


def parse_url(database_url: str | sa.URL) -> sa.URL:
    """Return a URL for Handrail's own drivers, psycopg and sqlite3. Parsing the result again does not change it."""
    text = database_url.render_as_string(hide_password=False) if isinstance(database_url, sa.URL) else database_url
    if not isinstance(text, str):
        raise DefinitionError(f"database_url must be a string or a sqlalchemy.URL, got {type(text).__name__}.")
    match = _POSTGRES_URL.fullmatch(text.strip())
    try:
        url = sa.make_url(match["prefix"] + match["rest"] if match else text)
    except ArgumentError, ValueError:
        raise DefinitionError(_UNPARSABLE) from None
    if match:
        return _normalize_postgres_url(url, match["hosts"])
    if url.get_backend_name() != "sqlite" or url.drivername.endswith("pysqlcipher"):
        raise DefinitionError(f"Handrail cannot store runs in {url.drivername}. {_EXAMPLES}")
    return _normalize_sqlite_url(url)


def describe_url(url: sa.URL) -> str:
    """Name the hosts and the database of a URL from `parse_url`, without its password or parameters."""
    backend = url.get_backend_name()
    if "host" not in url.query:
        return url.set(drivername=backend, query={}).render_as_string(hide_password=True)
    hosts = (f"[{host}]" if ":" in host else host for host in str(url.query["host"]).split(","))
    addresses = zip_longest(hosts, str(url.query.get("port", "")).split(","), fillvalue="")
    login = f"{url.username}{':***' if url.password else ''}@" if url.username else ""
    host_list = ",".join(f"{host}:{port}" if port else host for host, port in addresses)
    return f"{backend}://{login}{host_list}/{url.database or ''}"


def _normalize_sqlite_url(url: sa.URL) -> sa.URL:
    if url.username or url.password or url.host or url.port:
        raise DefinitionError("A SQLite URL has no host or login. Use sqlite:///relative.db or sqlite:////absolute.db.")
    path = url.database or ""
    if path.startswith("file:") and "uri" in url.query:
        path = urlsplit(path).path
    if path in ("", ":memory:") or url.query.get("mode") == "memory" or url.query.get("vfs") == "memdb":
        raise DefinitionError(f"An in-memory database would not survive a crash. {_EXAMPLES}")
    if url.query.get("mode") == "ro" or "immutable" in url.query:
        raise DefinitionError("The database URL is read-only (mode=ro or immutable), but Handrail writes. Remove that.")
    # Absolute, so that a later chdir() does not switch databases. Parameters such as nolock would be unsafe.
    return sa.URL.create("sqlite", database=str(Path(path).expanduser().absolute()))


def _normalize_postgres_url(url: sa.URL, host_list: str) -> sa.URL:
    if url.password == "***":
        raise DefinitionError(
            "The database URL's password is ***, as str(engine.url) writes it. Pass engine.url itself instead."
        )
    addresses = _parse_addresses(url, host_list)
    parameters = _translate_parameters(url)
    hosts, ports = zip(*addresses, strict=True)
    url = url.set(drivername="postgresql+psycopg", database=parameters.pop("dbname", url.database))
    if len(hosts) == 1 and not hosts[0].startswith(("/", "@")):
        return url.set(host=hosts[0] or None, port=int(ports[0]) if ports[0] else None, query=parameters)
    if len(hosts) > 1:
        parameters.setdefault("target_session_attrs", "read-write")  # libpq's default would accept a standby
    return url.set(query=parameters | {"host": ",".join(hosts)} | ({"port": ",".join(ports)} if any(ports) else {}))


def _parse_addresses(url: sa.URL, host_list: str) -> list[tuple[str, str]]:
    """Return each server's host and port. As in libpq, the `host` and `port` parameters override `host_list`."""
    hosts, ports = [], []
    for address in host_list.split(","):
        if not (match := _ADDRESS.fullmatch(address)):
            raise DefinitionError(_UNPARSABLE)
        hosts.append(unquote(match["ipv6"] or match["host"]))
        ports.append(match["port"] or "")
    query = url.normalized_query
    if "host" in query:
        hosts = ",".join(query["host"]).split(",")
        # SQLAlchemy's form of a host list is host=a:5432&host=b:5433.
        matches = [_ADDRESS.fullmatch(host) for host in hosts]
        if any(match and match["port"] for match in matches):
            ports = [(match and match["port"]) or "" for match in matches]
        hosts = [match["ipv6"] or match["host"] if match else host for match, host in zip(matches, hosts, strict=True)]
    if "unix_sock" in query:  # pg8000 names the socket itself, such as /run/postgresql/.s.PGSQL.5432
        socket_path = Path(query["unix_sock"][-1])
        hosts, ports = [str(socket_path.parent)], [socket_path.suffix.lstrip(".")]
    if "port" in query:
        ports = ",".join(query["port"]).split(",")
    if len(ports) == 1:
        ports *= len(hosts)
    if len(ports) != len(hosts):
        raise DefinitionError(
            f"The database URL has {len(hosts)} hosts but {len(ports)} ports. Give one port per host."
        )
    if not all(port.isdecimal() and 0 < int(port) < 2**16 for port in ports if port):
        raise DefinitionError(f"Each port in the database URL must be a number from 1 to 65535. {_EXAMPLES}")
    return list(zip(hosts, ports, strict=True))


def _translate_parameters(url: sa.URL) -> dict[str, str]:
    """Return the query's parameters, other than the addresses, under libpq's names."""
    parameters = {
        _RENAMED_PARAMETERS.get(name, name): values[-1]
        for name, values in url.normalized_query.items()
        if name not in ("host", "port", "unix_sock", *_IGNORED_PARAMETERS)
    }
    if mode := parameters.get("sslmode"):
        parameters["sslmode"] = {"true": "require", "false": "disable"}.get(mode.lower(), mode.replace("_", "-"))
    if parameters.pop("direct_tls", "").lower() in ("true", "1"):
        parameters["sslnegotiation"] = "direct"
    if parameters:
        from psycopg import pq

        if unknown := parameters.keys() - {option.keyword.decode() for option in pq.Conninfo.get_defaults()}:
            raise DefinitionError(f"The database URL has the parameter {min(unknown)!r}, which libpq lacks. Remove it.")
    return parameters
