"""python -m faults.oversize: submits input beyond each documented limit, under a 1 GB cap, and times each rejection."""

import gc
import io
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import reduce
from typing import Any

from handrail import Client, DefinitionError, Handrail, InvalidInput, SharedLimit
from handrail.batch_files.reader import read_rows
from handrail.core.values.codec import Codec
from handrail.core.values.size import MAX_PAYLOAD_BYTES

CAP_BYTES, CAP_SECONDS = 2**30, 1.0
HUGE_SIZE = 100 * 2**20

# A function that creates the input, and one that submits it.
Case = tuple[Callable[[], Any], Callable[[Any], object]]


def create_cases(app: Handrail, url: str) -> dict[str, Case]:
    @app.tool(effect="write")
    def send_payment(amount: int) -> None: ...

    @app.workflow
    async def payment_workflow(value: Any = None, numbers: list[int] | None = None) -> None:
        await send_payment(1)

    def create_reader(name: str) -> Callable[[bytes], None]:
        def read_all_rows(data: bytes) -> None:
            for row in read_rows(io.BytesIO(data), name=name, schema=payment_workflow.contract.arguments.schema):
                if row.problem:
                    raise InvalidInput(row.problem)

        return read_all_rows

    def create_huge_text() -> str:
        return "x" * HUGE_SIZE

    def create_invalid_items() -> list[str]:
        return ["no"] * (MAX_PAYLOAD_BYTES // 3)

    with app.worker():
        run = payment_workflow.start()
        run.wait()
    [request], published = run.approvals(), Client(url, "").get_workflow("payment_workflow")
    return {
        "input one byte too long": (lambda: "x" * (MAX_PAYLOAD_BYTES + 1), payment_workflow.start),
        "input of 100 MB": (create_huge_text, payment_workflow.start),
        "input of 10 million numbers": (lambda: [10] * 10**7, payment_workflow.start),
        "input that repeats itself to 10 GB": (lambda: [["x" * 10**4] * 10**3] * 10**3, payment_workflow.start),
        "input of millions of wrong items": (create_invalid_items, lambda items: payment_workflow.start(numbers=items)),
        "input nested 100,000 deep": (
            lambda: reduce(lambda inner, _: [inner], range(10**5), []),
            payment_workflow.start,
        ),
        "input of 100 MB, without the code": (create_huge_text, published.start),
        "JSON of 100 MB from a model": (lambda: json.dumps(create_huge_text()), Codec(str).normalize_json),
        "JSON nested a million deep": (lambda: "[" * 10**6, Codec(Any).normalize_json),
        "signal of 100 MB": (create_huge_text, lambda value: run.signal("go", value)),
        "signal's name": (create_huge_text, run.signal),
        "edited arguments": (create_huge_text, lambda value: request.approve(by="dana", arguments={"amount": value})),
        "comment": (create_huge_text, lambda comment: request.reject(by="dana", reason=comment)),
        "approver's name": (create_huge_text, lambda name: request.approve(by=name)),
        "deferred result": (create_huge_text, lambda result: app.complete("1-1-0-0", result=result)),
        "run's id": (create_huge_text, lambda id: payment_workflow.options(id=id).start()),
        "tenant": (create_huge_text, lambda tenant: payment_workflow.options(tenant=tenant).start()),
        "priority": (lambda: 10**10**5, lambda priority: payment_workflow.options(priority=priority).start()),
        "delay in words": (
            lambda: "1s" * (HUGE_SIZE // 2),
            lambda delay: payment_workflow.options(delay=delay).start(),
        ),
        "delay in seconds": (lambda: 10**10**5, lambda delay: payment_workflow.options(delay=delay).start()),
        "rate": (lambda: " " * HUGE_SIZE, lambda rate: SharedLimit("limit", rate=rate)),
        "CSV row of 100 MB": (lambda: b"value\n" + create_huge_text().encode(), create_reader("a.csv")),
        "CSV with a million columns": (lambda: b"value," * 10**6 + b"\n1\n", create_reader("a.csv")),
        "JSON Lines row of 100 MB": (
            lambda: json.dumps({"value": create_huge_text()}).encode(),
            create_reader("a.jsonl"),
        ),
        "JSON row of 100 MB": (lambda: json.dumps([{"value": create_huge_text()}]).encode(), create_reader("a.json")),
        "JSON row nested a million deep": (lambda: b'[{"value":' + b"[" * 10**6, create_reader("a.json")),
    }


def measure_rejection(create_input: Callable[[], Any], submit_input: Callable[[Any], object]) -> float | str:
    """Return the CPU seconds, which other load does not inflate, or a description of the unexpected outcome."""
    gc.collect()  # Tracebacks still refer to earlier inputs.
    value, started_at = create_input(), time.process_time()
    try:
        submit_input(value)
    except (InvalidInput, DefinitionError) as error:
        return "ran out of memory" if "MemoryError" in str(error) else time.process_time() - started_at
    except Exception as error:
        return f"raised {type(error).__name__}"
    return "was accepted"


def main() -> int:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    passed = True
    with tempfile.TemporaryDirectory() as directory:
        url = f"sqlite:///{directory}/handrail.db"
        for name, case in create_cases(Handrail(url, ""), url).items():
            result = measure_rejection(*case)
            print(f"{name}: {result if isinstance(result, str) else f'refused in {result:.2f} s'}", flush=True)
            passed = passed and not isinstance(result, str) and result < CAP_SECONDS
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
