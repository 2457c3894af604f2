"""Terminal output and exit codes. Text from users and models is never interpreted as markup or escape codes.

Rich and Pydantic are imported on first use, so that `handrail --help` does not load them.
"""

import functools
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from handrail.core.text import escape_unprintable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

EXIT_SUCCESS, EXIT_FAILURE, EXIT_NEEDS_ACTION = 0, 1, 3
EXIT_CODES_BY_STATE = {
    **dict.fromkeys(("failed", "cancelled"), EXIT_FAILURE),
    **dict.fromkeys(("waiting_for_approval", "paused"), EXIT_NEEDS_ACTION),
}


@functools.cache
def get_console() -> Console:
    from rich.console import Console

    # Rich would wrap piped output at 80 columns.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def print_text(text: str = "", style: str = "") -> None:
    from rich.text import Text

    get_console().print(Text(escape_unprintable(text, keep="\n"), style), soft_wrap=True)


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_result(value: object, message: str, as_json: bool) -> None:
    return print_json(value) if as_json else print_text(message)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Print a table in which only the last column wraps."""
    from rich.table import Table
    from rich.text import Text

    console, table = get_console(), Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for index, heading in enumerate(headings, 1):
        table.add_column(heading, no_wrap=index < len(headings), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(escape_unprintable(cell)) for cell in row))
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
