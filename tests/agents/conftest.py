import pytest

from handrail.testing import Harness


@pytest.fixture
def sqlite_harness(sqlite_app):
    """A harness for behaviour that does not depend on the database."""
    with Harness(sqlite_app) as harness:
        yield harness
