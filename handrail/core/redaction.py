"""Describes an unexpected exception without the runtime values in its message.

No pattern recognizes every credential, so the description is built from an allowlist: the exception's type, the
string literals of the statement that raised it, numeric status fields, and stack frames without source lines.
"""

import dis
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from handrail.core.text import truncate_text

REDACTED = "<redacted>"
MAX_MESSAGE_CHARS = 10_000
MAX_FRAMES = 10
MAX_CHAINED_EXCEPTIONS = 10

_CREDENTIAL = re.compile(
    r"((?:\b(?:Bearer|Basic) (?=[\w.~+/=-]{16})|://[^/\s:@]{0,200}:(?=[^/\s@]{1,200}@)"
    r"|(?:api[_-]?key|[?&]key|token|secret|password|signature)=))[^\s&@'\"]+",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_MIN_SECRET_CHARS = 8
_HARD_CODED_TOKEN = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{16,}")
_FORMAT_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-#0 +.\d]*[a-z]")
# Counts, HTTP statuses and punctuation cannot hold a credential.
_HARMLESS_VALUE = re.compile(r"\W{0,3}\d{0,3}\W{0,3}")
_QUOTED_TEXT = re.compile(r"""(?<!\w)b?(['"])(?:([\w.]+)\1)?""")
# When the interpreter raises one of these, its message has names of types and identifiers, and any value is quoted.
_INTERPRETER_ERRORS = (
    *(AttributeError, ImportError, IndexError, ModuleNotFoundError, NameError, OverflowError),
    *(RecursionError, TypeError, UnboundLocalError, ZeroDivisionError),
)
_INSTALLED_PACKAGE = re.compile("/(?:site|dist)-packages/([^/]+)")
_STANDARD_LIBRARY = "(standard library)"


class _Statement(NamedTuple):
    """The statement or expression that one frame was executing."""

    code: CodeType
    is_raise: bool
    literals: tuple[str, ...]


def summarize_exception(error: BaseException, *, from_workflow: bool = False) -> str:
    """Return the type, the redacted message and the status fields of `error`.

    Workflow code does no I/O and takes its values from the journal. So with `from_workflow`, the message of an
    exception that the application's own code raised is only masked.
    """
    message, statements = "", _get_statements(error)
    with suppress(Exception):
        message = truncate_text(str(error), MAX_MESSAGE_CHARS)
    if _has_trusted_message(statements, from_workflow):
        message = mask_credentials(message)
    else:
        message = _HARD_CODED_TOKEN.sub("***", mask_credentials(_redact_message(error, message, statements)))
    module, name = type(error).__module__, type(error).__name__
    summary = name if module in ("builtins", "__main__") else f"{module}.{name}"
    if message and message != REDACTED:
        summary += f": {message}"
    if fields := ", ".join(_get_status_fields(error)):
        summary += f" ({fields})"
    return summary


def format_traceback(error: BaseException, *, from_workflow: bool = False) -> str:
    """Return the frames and summaries of `error` and its causes. Source lines may hold credentials, and are omitted."""
    sections = []
    for exception in reversed(_get_exception_chain(error)):
        frames = list(traceback.walk_tb(exception.__traceback__))[-MAX_FRAMES:]
        lines = ["Traceback (most recent call last):"] if frames else []
        for frame, line in frames:
            lines.append(f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}')
        sections.append("\n".join([*lines, summarize_exception(exception, from_workflow=from_workflow)]))
    return truncate_text("\n\nThe exception above led to this one:\n\n".join(sections), 2 * MAX_MESSAGE_CHARS)


def mask_credentials(text: str) -> str:
    """Mask common forms of credentials, and the values of environment variables whose names suggest one."""
    for name, value in os.environ.copy().items():
        if len(value) >= _MIN_SECRET_CHARS and _SECRET_VARIABLE.search(name):
            text = text.replace(value, "***")
    return _CREDENTIAL.sub(r"\1***", text)


def _redact_message(error: BaseException, message: str, statements: list[_Statement]) -> str:
    if not statements:
        return REDACTED
    innermost = statements[-1]
    if type(error) is KeyError and any(message == repr(text) for frame in statements for text in frame.literals):
        return message  # A mapping such as os.environ raises in its own frame, so the key is a caller's literal.
    if not innermost.is_raise:
        return _redact_quoted_values(message, innermost) if type(error) in _INTERPRETER_ERRORS else REDACTED
    if " " in message and message in innermost.code.co_consts:
        return message  # The sentence was assigned to a variable before the raise statement.
    return _keep_literals(message, innermost.literals)


def _keep_literals(message: str, literals: tuple[str, ...]) -> str:
    """Replace each part of `message` that is not one of `literals` with REDACTED."""
    fragments = {fragment for literal in literals for fragment in (literal, *_FORMAT_PLACEHOLDER.split(literal))}
    patterns = [
        r"(?<!\w)" * fragment[0].isalnum() + re.escape(fragment) + r"(?!\w)" * fragment[-1].isalnum()
        for fragment in sorted(fragments, key=len, reverse=True)
        if any(map(str.isalpha, fragment))
    ]
    if not patterns:
        return REDACTED
    parts = re.split(f"({'|'.join(patterns)})", message)  # The odd indexes hold the literals.
    return "".join(
        part if index % 2 or _HARMLESS_VALUE.fullmatch(part) else REDACTED for index, part in enumerate(parts)
    )


def _redact_quoted_values(message: str, statement: _Statement) -> str:
    """Truncate `message` at the first quoted text that is not an identifier in the code or the name of a type."""
    first_line, line_break, _ = message.partition("\n")
    identifiers = {*statement.code.co_names, *statement.code.co_varnames, *statement.literals}
    for match in _QUOTED_TEXT.finditer(first_line):
        name = match[2]
        if not name or not (name in identifiers or name in sys.modules or _is_type_name(name)):
            return first_line[: match.start()] + REDACTED
    return REDACTED if line_break else first_line


def _is_type_name(name: str) -> bool:
    name = name.rpartition(".")[2]
    pending, visited = [object], set[int]()
    while pending:
        subclasses = [subclass for subclass in type.__subclasses__(pending.pop()) if id(subclass) not in visited]
        if any(subclass.__name__ == name for subclass in subclasses):
            return True
        visited.update(map(id, subclasses))
        pending += subclasses
    return name == "object"


def _get_statements(error: BaseException) -> list[_Statement]:
    statements, entry = [], error.__traceback__
    while entry:
        statements.append(_read_statement(entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    return statements


@lru_cache(maxsize=1024)
def _read_statement(code: CodeType, offset: int) -> _Statement:
    """Read bytecode, not source: the source file may be absent, or newer than the code that is loaded."""
    instructions = list(dis.get_instructions(code))
    current = next((instruction for instruction in instructions if instruction.offset == offset), None)
    if current is None:
        return _Statement(code, False, ())
    start, end = _get_source_range(current)
    constants = (constant for constant in instructions if constant.opname == "LOAD_CONST")
    values = (constant.argval for constant in constants if start <= _get_source_range(constant)[0] <= end)
    literals = tuple(value for value in values if isinstance(value, str))
    return _Statement(code, current.opname in ("RAISE_VARARGS", "RERAISE"), literals)


def _get_source_range(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    position = instruction.positions or dis.Positions()
    return (position.lineno or 0, position.col_offset or 0), (position.end_lineno or 0, position.end_col_offset or 0)


def _has_trusted_message(statements: list[_Statement], from_workflow: bool) -> bool:
    packages = [_get_installed_package(statement.code.co_filename) for statement in statements]
    # HTTP and MCP tools raise TimeoutError and ConnectionError with messages that are written for the journal.
    if packages and packages[-1] == "handrail" and statements[-1].is_raise:
        return True
    # An installed application is the package of the outermost frame that belongs to neither Python nor Handrail.
    application = next((package for package in packages if package not in (_STANDARD_LIBRARY, "handrail")), None)
    return from_workflow and bool(packages) and packages[-1] in (None, application)


def _get_installed_package(path: str) -> str | None:
    """Return the top-level package that has the file, or None if the file is not installed."""
    if match := _INSTALLED_PACKAGE.search(path):
        return match[1]
    if path.startswith(os.path.dirname(os.path.dirname(__file__)) + os.sep):
        return "handrail"
    return _STANDARD_LIBRARY if path.startswith(("<frozen ", os.path.dirname(os.__file__) + os.sep)) else None


def _get_status_fields(error: BaseException) -> Iterator[str]:
    response = _get_attribute(error, "response")
    for source, name in ((error, "status_code"), (error, "status"), (response, "status_code")):
        if isinstance(status := _get_attribute(source, name), int) and 100 <= status < 600:
            yield f"status {int(status)}"
            break
    if isinstance(error, OSError) and isinstance(error.errno, int) and abs(error.errno) < 1000:
        # The errno of a subclass from ssl or socket is not the operating system's.
        is_system_error = type(error).__module__ == "builtins"
        yield f"errno {error.errno}" + (f": {os.strerror(error.errno)}" if is_system_error else "")
    if isinstance(exit_code := _get_attribute(error, "returncode"), int) and abs(exit_code) < 256:
        yield f"exit code {exit_code}"
    sqlstate = _get_attribute(_get_attribute(error, "orig") or error, "sqlstate")
    if isinstance(sqlstate, str) and re.fullmatch("[0-9A-Z]{5}", sqlstate):
        yield f"SQLSTATE {sqlstate}"
    if (pydantic_core := sys.modules.get("pydantic_core")) and isinstance(error, pydantic_core.ValidationError):
        for detail in error.errors(include_url=False, include_input=False)[:5]:
            # Other locations may be keys of the input, but a missing field's name comes from the model.
            yield f"missing {detail['loc'][-1]}" if detail["type"] == "missing" and detail["loc"] else detail["type"]


def _get_attribute(source: object, name: str) -> object:
    with suppress(Exception):  # A property of a third-party exception may raise anything.
        return getattr(source, name)
    return None


def _get_exception_chain(error: BaseException) -> list[BaseException]:
    """Return `error`, then its causes and the members of exception groups."""
    chain = [error]
    for exception in chain:
        cause = exception.__cause__ or (None if exception.__suppress_context__ else exception.__context__)
        members = exception.exceptions if isinstance(exception, BaseExceptionGroup) else ()
        for related in (cause, *members):
            is_new = all(related is not seen for seen in chain)
            if related is not None and is_new and len(chain) < MAX_CHAINED_EXCEPTIONS:
                chain.append(related)
    return chain
