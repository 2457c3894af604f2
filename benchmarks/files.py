"""python -m benchmarks.files: rows read per second in each format, on one core."""

import io
import json
import time

from handrail.batch_files.reader import read_rows

ROWS = 200_000
TYPES = {"order_id": "string", "count": "integer", "amount": "number", "note": "string"}
SCHEMA = {"properties": {name: {"type": kind} for name, kind in TYPES.items()}, "required": list(TYPES)}


def main() -> None:
    rows = [
        {"order_id": f"{n:08}", "count": n, "amount": n / 4, "note": "Where is my parcel?", "region": "north"}
        for n in range(ROWS)
    ]
    files = {
        "csv": "\n".join([",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]),
        "jsonl": "\n".join(map(json.dumps, rows)),
        "json": json.dumps(rows),
    }
    del rows
    for format, text in files.items():
        stream = io.BytesIO(text.encode())
        started = time.process_time()
        assert sum(not row.problem for row in read_rows(stream, name="-", format=format, schema=SCHEMA)) == ROWS
        print(f"{format:6}{ROWS / (time.process_time() - started):10,.0f} rows/s")


if __name__ == "__main__":
    main()
