"""Every test here runs against real worker processes, in four configurations."""

import contextlib
import uuid

import pytest

from tests.support.deployment import Deployment

CONFIGURATIONS = ["sqlite-local", "sqlite-local-every-step", "postgres-celery", "postgres-celery-every-step"]


@pytest.fixture(
    scope="package", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CONFIGURATIONS]
)
def configuration(request):
    return request.param


@pytest.fixture(scope="package")
def deploy(configuration, request, tmp_path_factory):
    @contextlib.contextmanager
    def create_deployment(module, **environment):
        environment["STEPS_PER_CLAIM"] = "1" if configuration.endswith("every-step") else ""
        with contextlib.ExitStack() as stack:
            urls = ()
            if configuration.startswith("postgres"):
                database_url = request.getfixturevalue("postgres").new_database()
                urls = database_url, stack.enter_context(request.getfixturevalue("new_redis")()).url
            yield stack.enter_context(Deployment(module, tmp_path_factory.mktemp(configuration), *urls, **environment))

    return create_deployment


@pytest.fixture(scope="package")
def _shared_deployment(deploy):
    with deploy("tests.guarantees.support_app") as deployment:
        yield deployment


@pytest.fixture
def deployment(_shared_deployment):
    """Two live workers of the app in support_app.py."""
    _shared_deployment.scale_to(2)
    return _shared_deployment


@pytest.fixture
def ledger(deployment):
    return deployment.ledger


@pytest.fixture
def secret():
    return f"payload-{uuid.uuid4().hex}"
