"""Reads the input file of `handrail batch submit`: validates it, counts its rows and shows a progress bar."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, Self

from rich.console import Console
from rich.progress import Progress

from handrail.batch_files.reader import read_rows
from handrail.batch_files.rows import InputRow
from handrail.core.errors import InvalidInput


class InputFile:
    def __init__(self, name: str, batch_id: str, schema: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._name, self._batch_id, self._schema, self._options = name, batch_id, schema, options
        self._stack = contextlib.ExitStack()
        self._row_count: int | None = None
        self._read_count = 0

    def __enter__(self) -> Self:
        try:
            stream = sys.stdin.buffer if self._name == "-" else self._stack.enter_context(open(self._name, "rb"))
        except OSError as error:
            raise InvalidInput(f"Cannot read {self._name}: {error.strerror}.") from None
        if stream.seekable():
            # Reading the whole file first makes an error late in the file fail the submit before any run starts.
            self._row_count = sum(1 for _ in self._read_rows(stream))
            stream.seek(0)
        self._rows = self._read_rows(stream)
        console = Console(stderr=True)
        progress_bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._bar = self._stack.enter_context(progress_bar)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stack.close()
        if error_type is KeyboardInterrupt or (error_type and self._read_count and self._row_count is None):
            print(f"The submit stopped. To go on, repeat it with --id {self._batch_id}", file=sys.stderr)

    def iter_rows(self, limit: int | None) -> Iterator[InputRow]:
        task = self._bar.add_task("Storing rows", total=min(filter(None, (limit, self._row_count)), default=None))
        for row in itertools.islice(self._rows, limit):
            self._read_count += 1
            if self._read_count % 1000 == 0:
                self._bar.update(task, completed=self._read_count)
            yield row
        if not self._read_count:
            raise InvalidInput(f"{'Standard input' if self._name == '-' else self._name} has no rows.")

    def count_rows(self) -> int:
        return self._read_count + sum(1 for _ in self._rows) if self._row_count is None else self._row_count

    def _read_rows(self, stream: BinaryIO) -> Iterator[InputRow]:
        return read_rows(stream, name=self._name, schema=self._schema, **self._options)
