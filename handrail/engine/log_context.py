"""Adds the current run's id to log records."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from handrail.engine.trace_ids import get_trace_id
from handrail.store.runs import RunSpec

current_run_spec: ContextVar[RunSpec | None] = ContextVar("current_run_spec", default=None)


class JsonLogFormatter(logging.Formatter):
    """Formats each record as one line of JSON. Within a tool or model call, any logger's line has the run's id."""

    def format(self, record: logging.LogRecord) -> str:
        """Return `record` as a JSON object, without the fields that have no value."""
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        if spec := current_run_spec.get():
            line |= {"run_id": spec.id, "workflow": spec.workflow, "tenant": spec.tenant or None}
            line["trace_id"] = None if spec.parent_pk else f"{get_trace_id(spec):032x}"
        elif run_id := getattr(record, "run_id", None):  # It is passed in the `extra` of the logging call.
            line["run_id"] = str(run_id)
        return json.dumps({name: value for name, value in line.items() if value is not None})
