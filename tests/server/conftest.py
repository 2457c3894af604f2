import os
import shutil

import pytest

from tests.support.shop import Shop


@pytest.fixture
def shop(sqlite_app):
    with Shop(sqlite_app) as shop:
        yield shop


@pytest.fixture
def parametrized_shop(app):
    """The shop on each supported database."""
    with Shop(app) as shop:
        yield shop


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        stop = pytest.fail if os.environ.get("HANDRAIL_TEST_REQUIRE_SERVERS") else pytest.skip
        stop("This needs Chromium. Install it with: sudo apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
