"""The database URLs of libpq and of SQLAlchemy's drivers."""

import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from handrail import Client, Handrail
from handrail.core.errors import DatabaseUnavailable, DefinitionError
from handrail.store.sql.urls import describe_url, parse_url
from scripts.servers import Postgres, free_port


def get_connect_arguments(url):
    _, arguments = url.get_dialect()().create_connect_args(url)
    return {name: str(value) for name, value in arguments.items() if name != "context"}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://user:p%40s%2Fs%3F@db:5433/shop?sslmode=verify-full&options=-c%20search_path%3Dx",
        "postgresql://user:secret@a:1,b:2/shop?target_session_attrs=primary",
        "postgresql://a,b:2/shop?target_session_attrs=primary",
        "postgresql://[::1]:1,[::2]:2/shop?target_session_attrs=primary",
        "postgresql://[::1]:5433/shop",
        "postgresql://%2Frun%2Fpostgresql:5433/shop",
        "postgresql:///shop?host=/run/postgresql&port=5433",
        "postgresql:///shop?host=a,b&port=1,2&target_session_attrs=primary",
        "postgresql://me@a:1/?dbname=shop&application_name=me@host",
    ],
)
def test_url_means_what_it_means_to_libpq(url):
    parsed = parse_url(url)
    assert get_connect_arguments(parsed) == conninfo_to_dict(url)
    assert parse_url(parsed.render_as_string(hide_password=False)) == parsed  # as the supervisor receives it


@pytest.mark.parametrize(
    ("url", "libpq_url"),
    [
        ("postgresql+psycopg2:///shop?host=a:1&host=b:2", "postgresql://a:1,b:2/shop?target_session_attrs=read-write"),
        ("postgresql+psycopg:///shop?host=a,b&port=1", "postgresql://a:1,b:1/shop?target_session_attrs=read-write"),
        ("postgresql+asyncpg://a/shop?ssl=verify-full&timeout=3", "postgresql://a/shop?sslmode=verify-full&connect_timeout=3"),
        ("postgresql+asyncpg://a/shop?ssl=true&prepared_statement_cache_size=0", "postgresql://a/shop?sslmode=require"),
        ("postgresql+pg8000:///shop?unix_sock=/run/pg/.s.PGSQL.5433", "postgresql:///shop?host=/run/pg&port=5433"),
        ("postgresql://me@tenant:pass/word@a/shop", "postgresql://me%40tenant:pass%2Fword@a/shop"),
        (sa.URL.create("postgresql+asyncpg", "me", "p@ss", "a", 1, "shop"), "postgresql://me:p%40ss@a:1/shop"),
    ],
)  # fmt: skip
def test_url_of_a_sqlalchemy_driver_is_translated(url, libpq_url):
    assert get_connect_arguments(parse_url(url)) == conninfo_to_dict(libpq_url)


@pytest.mark.parametrize("form", ["sqlite+aiosqlite:///{}?timeout=5", "sqlite:///file:{}?mode=rwc&uri=true"])
def test_sqlite_url_of_a_sqlalchemy_driver_opens_the_same_file(sqlite_url, form):
    assert parse_url(form.format(sqlite_url.removeprefix("sqlite:///"))) == parse_url(sqlite_url)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://me:top@secret@db/shop", "Percent-encode"),
        ("postgresql://me:secret/shop", "cannot be read"),
        ("postgresql://me:secret@db:99999/shop", "from 1 to 65535"),
        ("postgresql://me:secret@/shop?host=a,b,c&port=1,2", "3 hosts but 2 ports"),
        ("postgresql://me:secret@db/shop?sslmod=require", "'sslmod'"),
        ("postgresql://me:***@db/shop", "Pass engine.url itself"),
        ("mysql://me:secret@db/shop", "cannot store runs in mysql"),
        ("sqlite://me:secret@db/shop.db", "no host or login"),
        ("sqlite:///file:shop?mode=memory&uri=true", "in-memory"),
        ("sqlite:///file:shop.db?mode=ro&uri=true", "read-only"),
        (5432, "got int"),
    ],
)
def test_invalid_url_is_refused_without_its_password(url, message):
    with pytest.raises(DefinitionError, match=message) as raised:
        Client(url)
    assert "secret" not in str(raised.value)


def test_unreachable_hosts_are_named_without_the_password():
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{free_port()}"
    with pytest.raises(DatabaseUnavailable) as raised:
        Client(f"postgresql://me:secret@{hosts}/shop?sslpassword=secret").runs()
    assert f"postgresql://me:***@{hosts}/shop" in str(raised.value)
    assert "secret" not in str(raised.value)
    assert describe_url(parse_url("postgresql://[::1]:1,b/shop?password=secret")) == "postgresql://[::1]:1,b/shop"


def test_multi_host_url_skips_stopped_and_read_only_servers(postgres):
    name = postgres.new_database().rpartition("/")[2]
    with Postgres() as read_only:
        read_only.execute(f"CREATE DATABASE {name}")
        read_only.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        hosts = ",".join(f"127.0.0.1:{port}" for port in (free_port(), read_only.port, postgres.port))
        app = Handrail(f"postgresql://postgres@{hosts}/{name}")

        @app.workflow
        async def echo_number(number: int) -> int:
            return number

        assert echo_number.run(1) == 1
        app.close()
