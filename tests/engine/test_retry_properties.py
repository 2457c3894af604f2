"""Random workflows under failure, retry and deploy repeat no write."""

import asyncio
import itertools
import random
import textwrap
from collections import Counter

import pytest

import handrail
from handrail import ToolContext, ToolError
from handrail.testing import Harness

REFERENCES = ["str(await handrail.uuid())", "str(await handrail.now())", "str(await get_rate())", "'fixed'"]


class ProgramGenerator:
    """Writes a workflow's source. Each write has a key that names its statement and its loop items."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()

    def generate_workflow(self):
        body = ["errors = []", *self.generate_loop("''", depth=self.random.randint(0, 1)), "if errors:"]
        final_error = self.random.choice(["errors[0]", "errors[-1]", "ExceptionGroup('items', errors)"])
        return "\n".join(["async def generated_workflow():", *indent_lines([*body, f"    raise {final_error}"])])

    def generate_loop(self, key, depth):
        number, item_count = next(self.numbers), self.random.randint(2, 3)
        item_key = f"{key} + '/{number}.' + str(item{number})"
        handler = self.random.choice([[], ["await handrail.set_state('failed')"], ["await handrail.now()"]])
        attempt = ["try:", *indent_lines(self.generate_block(item_key, depth)), "except ToolError as error:"]
        attempt += indent_lines([*handler, "errors.append(error)"])
        style = self.random.choice(["sequential", "sequential", "gather", "semaphore"])
        if style == "sequential":
            return [f"for item{number} in range({item_count}):", *indent_lines(attempt)]
        return [
            f"semaphore{number} = asyncio.Semaphore({2 if style == 'semaphore' else item_count})",
            f"async def process{number}(item{number}):",
            f"    async with semaphore{number}:",
            *indent_lines(indent_lines(attempt)),
            f"await asyncio.gather(*map(process{number}, range({item_count})))",
        ]

    def generate_block(self, key, depth):
        kinds = ["check", "write", *self.random.choices(["check", "write", "state", "sleep", "early_value"], k=2)]
        kinds += ["loop"] * depth
        self.random.shuffle(kinds)
        lines, values = [], []
        for kind in kinds:
            number = next(self.numbers)
            if kind == "check":
                lines.append(f"await check_key({key} + ':{number}')")
            elif kind == "write":
                reference = values.pop() if values else self.random.choice(REFERENCES)
                lines.append(f"await send_payment({key} + ':{number}', {reference} + SUFFIX)")
            elif kind == "state":
                lines.append(f"await handrail.set_state({key})")
            elif kind == "sleep":
                lines.append("await handrail.sleep(60)")
            elif kind == "early_value":
                lines.append(f"value{number} = {self.random.choice(REFERENCES)}")
                values.append(f"value{number}")
            else:
                lines += self.generate_loop(key, depth - 1)
        return lines


def indent_lines(lines):
    return textwrap.indent("\n".join(lines), "    ").splitlines()


class Scenario:
    def __init__(self, app, seed):
        self.payments, self.idempotency_keys, self.failure_rate = [], [], 0
        self.failed_keys, self.seed, rates = set(), seed, itertools.count()

        @app.tool(effect="read")
        async def check_key(key: str) -> None:
            self.raise_if_failing(key)

        @app.tool(effect="read")
        async def get_rate() -> int:
            return next(rates)

        @app.tool(effect="write", approval=False)
        async def send_payment(key: str, reference: str, ctx: ToolContext) -> None:
            self.raise_if_failing(key)
            self.payments.append(key)
            self.idempotency_keys.append(ctx.idempotency_key)

        self.source = ProgramGenerator(seed).generate_workflow()
        self.namespace = {"check_key": check_key, "get_rate": get_rate, "send_payment": send_payment, "SUFFIX": ""}
        self.namespace |= {"asyncio": asyncio, "handrail": handrail, "ToolError": ToolError}
        exec(self.source, self.namespace)
        self.workflow = app.workflow(self.namespace["generated_workflow"])

    def raise_if_failing(self, key):
        if key not in self.failed_keys and random.Random(f"{self.seed} {key}").random() < self.failure_rate:
            self.failed_keys.add(key)
            raise ToolError("Not yet.")

    def run_with_retries(self, harness, before_retry=lambda: None):
        self.payments.clear()
        run = harness.start(self.workflow)
        harness.advance("1d")
        while run.state == "failed":
            assert "Not yet." in run.reason
            before_retry()
            run.retry()
            harness.advance("1d")
        return run


@pytest.fixture
def harness(sqlite_app):
    with Harness(sqlite_app) as harness:
        yield harness


@pytest.mark.parametrize("seed", range(30))
def test_unchanged_code_finishes_and_makes_every_write_once(sqlite_app, harness, seed):
    scenario = Scenario(sqlite_app, seed)
    scenario.run_with_retries(harness)
    expected_payments = Counter(scenario.payments)
    scenario.failure_rate = 0.2
    run = scenario.run_with_retries(harness)
    assert run.state == "done", f"{run.reason}\n{scenario.source}"
    assert Counter(scenario.payments) == expected_payments
    assert len(set(scenario.idempotency_keys)) == len(scenario.idempotency_keys)


@pytest.mark.parametrize("seed", range(30, 45))
def test_a_deploy_that_changes_arguments_repeats_no_write(sqlite_app, harness, seed):
    scenario = Scenario(sqlite_app, seed)
    scenario.failure_rate = 0.4
    run = scenario.run_with_retries(harness, lambda: scenario.namespace.update(SUFFIX="changed"))
    assert run.state in ("done", "paused")
    assert len(scenario.payments) == len(set(scenario.payments)), scenario.source
