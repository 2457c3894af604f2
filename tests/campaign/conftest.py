import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def short_path(postgres):
    """A Unix socket's path has a short length limit. Requesting `postgres` skips these tests if it is not installed."""
    with tempfile.TemporaryDirectory(prefix="handrail-faults-") as directory:
        yield Path(directory)
