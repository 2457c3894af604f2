import gc
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from handrail import Client, Handrail
from handrail.testing import Harness
from scripts.servers import NotInstalled, Postgres, Redis


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection would scan all the libraries that the tests import.


def _create_server_or_skip(server_class):
    try:
        return server_class()
    except NotInstalled as missing:
        if os.environ.get("HANDRAIL_TEST_REQUIRE_SERVERS"):
            raise
        pytest.skip(str(missing))


@pytest.fixture(scope="session", autouse=True)
def _clean_environment():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.endswith(("_API_KEY", "_BASE_URL")) or (name.startswith("HANDRAIL_") and "_TEST_" not in name):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _restore_environment():
    """In-process CLI calls export --database-url and --app, which must not reach later tests."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def postgres():
    with _create_server_or_skip(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def new_redis():
    return lambda: _create_server_or_skip(Redis)


@pytest.fixture
def redis_server(new_redis):
    with new_redis() as server:
        yield server


def _migrate_database(url):
    client = Client(url, "")
    client.runs()
    client.close()
    return url


# Migrating takes longer than most tests, so they get copies.
@pytest.fixture(scope="session")
def _postgres_template(postgres):
    return _migrate_database(postgres.new_database())


@pytest.fixture(scope="session")
def _sqlite_template(tmp_path_factory):
    return _migrate_database(f"sqlite:///{tmp_path_factory.mktemp('template')}/handrail.db").removeprefix("sqlite:///")


@pytest.fixture
def sqlite_url(_sqlite_template, tmp_path):
    return f"sqlite:///{shutil.copy(_sqlite_template, tmp_path)}"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """The schema is migrated, unless the test is marked `empty_database`."""
    is_empty = request.node.get_closest_marker("empty_database")
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/handrail.db" if is_empty else request.getfixturevalue("sqlite_url")
    postgres = request.getfixturevalue("postgres")
    return postgres.new_database(*[] if is_empty else [request.getfixturevalue("_postgres_template")])


@pytest.fixture
def app(database_url):
    """An app on each database, whose runs execute in this process."""
    app = Handrail(database_url)
    yield app
    app.close()


@pytest.fixture
def sqlite_app(sqlite_url):
    """For behaviour that does not depend on the database."""
    app = Handrail(sqlite_url)
    yield app
    app.close()


@pytest.fixture
def harness(app, database_url):
    """A harness for `app`. Tools and workflows can be defined after it has started."""
    with Harness(app, database_url=database_url) as harness:
        yield harness


@pytest.fixture(scope="session")
def outside_data():
    directory = os.environ.get("HANDRAIL_TEST_DATA")
    if not directory:
        pytest.skip("Set HANDRAIL_TEST_DATA to the directory with the recorded conversations and the replay server.")
    return Path(directory)
