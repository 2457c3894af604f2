"""The pytest plugin, which is registered when Handrail is installed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from handrail.testing.harness import Harness


@pytest.fixture
def handrail_harness() -> Iterator[Callable[..., Harness]]:
    """Provide a function that takes an app and returns a Harness, which is closed when the test ends."""
    from handrail.testing.harness import Harness

    with contextlib.ExitStack() as stack:
        yield lambda app, **options: stack.enter_context(Harness(app, **options))
