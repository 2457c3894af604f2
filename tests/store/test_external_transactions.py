"""A run starts if and only if the caller's transaction commits."""

import asyncio

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from handrail import Handrail, InvalidInput, NotFound, RunConflict
from handrail.store.sql.urls import parse_url

pytestmark = pytest.mark.empty_database


@pytest.fixture
def greet_workflow(app):
    @app.workflow
    async def greet_workflow(name: str) -> str:
        return f"Hello, {name}"

    return greet_workflow


@pytest.fixture
def engine(database_url):
    """The user's own engine, on a database that has no Handrail schema yet."""
    engine = sa.create_engine(parse_url(database_url))
    with engine.begin() as db:
        db.exec_driver_sql("CREATE TABLE orders (name TEXT)")
    yield engine
    engine.dispose()


@pytest.mark.parametrize("kind", [Session, sa.Engine.connect], ids=["session", "connection"])
def test_the_run_follows_the_callers_rollback_and_commit(app, greet_workflow, engine, kind):
    runs = []
    for name, finish_method in (("dropped", "rollback"), ("kept", "commit"), ("dropped", "rollback")):
        with kind(engine) as transaction:
            transaction.execute(sa.text("INSERT INTO orders VALUES (:name)"), {"name": name})
            runs.append(greet_workflow.options(transaction=transaction).start(name))
            getattr(transaction, finish_method)()
    assert (app.runs(), runs[1].result()) == ([runs[1]], "Hello, kept")
    assert greet_workflow.run("later") == "Hello, later"
    for dropped in runs[::2]:
        with pytest.raises(NotFound, match="has not committed"):
            dropped.cancel()


def test_a_conflict_leaves_the_callers_transaction_usable(greet_workflow, engine):
    first = greet_workflow.options(id="one").start("a")
    with Session(engine) as session, session.begin():
        assert greet_workflow.options(id="one", transaction=session).start("a") == first
        with pytest.raises(RunConflict):
            greet_workflow.options(id="one", transaction=session).start("b")
        second = greet_workflow.options(transaction=session).start("c")
    assert second.result() == "Hello, c"


def test_an_async_session_works(postgres):
    app = Handrail(url := postgres.new_database())

    @app.workflow
    async def constant_workflow() -> int:
        return 7

    async def start_in_transaction():
        engine = create_async_engine(parse_url(url))
        async with AsyncSession(engine) as session, session.begin():
            run = await constant_workflow.options(transaction=session).astart()
            assert await app.aruns() == []
        await engine.dispose()
        return await run.aresult()

    assert asyncio.run(start_in_transaction()) == 7
    app.close()


def test_another_database_is_refused(greet_workflow, tmp_path, postgres):
    for url in (f"sqlite:///{tmp_path}/other.db", postgres.new_database()):
        with Session(sa.create_engine(parse_url(url))) as session, pytest.raises(InvalidInput, match="own database"):
            greet_workflow.options(transaction=session).start("lost")
    with pytest.raises(InvalidInput, match="SQLAlchemy session"):
        greet_workflow.options(transaction="yes").start("lost")
