"""The row type, limits and errors that all input formats share, and incremental decoding of the input."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO, cast

from handrail.core.errors import InvalidInput
from handrail.core.text import escape_unprintable, truncate_text
from handrail.core.values.size import MAX_PAYLOAD_BYTES

MAX_ROW_CHARS = MAX_PAYLOAD_BYTES
MAX_COLUMNS = 16_384  # Excel's limit
MAX_DEPTH = 100
TOO_LONG = f"the row is over the limit of {MAX_ROW_CHARS // 2**20} MB"
TOO_WIDE = f"the row is over the limit of {MAX_COLUMNS:,} columns"
TOO_DEEP = f"the JSON is nested over the limit of {MAX_DEPTH} levels"


@dataclass(slots=True)
class InputRow:
    """One input row. `source` and `arguments` hold plain JSON values, and a row with a `problem` has no arguments."""

    line: int
    source: dict[str, Any]
    arguments: dict[str, Any]
    problem: str | None = None


class InvalidRow(Exception):
    """Fails only one row. InvalidInput rejects the whole file."""


def make_failed_row(line: int, source: dict[str, Any], cause: object) -> InputRow:
    return InputRow(line, source, {}, f"Line {line}: {cause}.")


def make_line_error(line: int, cause: object) -> InvalidInput:
    return InvalidInput(f"Line {line}: {cause}.")


def quote_text(text: str) -> str:
    return f'"{escape_unprintable(truncate_text(text, 60))}"'


_CHUNK_CHARS = 2**16
# An exception would not say on which line the bytes are, so they are decoded to a lone surrogate.
_MARK_UNDECODABLE, _UNDECODABLE = "handrail.mark_undecodable", "\udcff"
codecs.register_error(_MARK_UNDECODABLE, lambda error: (_UNDECODABLE, cast(UnicodeDecodeError, error).end))
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook (.xlsx, .ods) or a zip archive. Save the sheet as CSV UTF-8",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls). Save the sheet as CSV UTF-8",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
}


class TextSource:
    """The decoded text of a stream, in bounded chunks. It can be read once, and never seeks in or closes the stream."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        try:
            "a".encode(encoding)  # also rejects non-text codecs, such as zlib
        except LookupError, ValueError:
            raise InvalidInput(f"{quote_text(encoding)} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
        self.decoded_chars = 0
        chunks = self._decode_chunks(stream, encoding)
        head = ""
        for chunk in chunks:
            head = (head + chunk).lstrip("\ufeff")
            if len(head) > MAX_ROW_CHARS or (head.strip() and len(head) > 3):
                break
        if "\0" in head[:4]:
            raise make_line_error(
                1, "it has NUL characters, so this is not text. If it is UTF-16, pass --encoding utf-16-le"
            )
        self.first_character = head.lstrip()[:1]
        self._chunks = chain([head], chunks)

    def read_lines(self) -> Iterator[str]:
        return chain.from_iterable(io.StringIO(block, newline="") for block in self.read_blocks("\n\r"))

    def read_blocks(self, terminators: str) -> Iterator[str]:
        """Yield the text in blocks that end in one of the characters in `terminators`, never splitting a CRLF."""
        pending: list[str] = []
        size = 0
        line = 1
        for chunk in self._chunks:
            offsets = [offset for terminator in terminators if (offset := chunk.find(terminator)) >= 0]
            if size + min(offsets, default=len(chunk)) > MAX_ROW_CHARS:
                raise make_line_error(line, TOO_LONG)
            if offsets:
                cut = max(map(chunk.rfind, terminators)) + 1
                block = "".join([*pending, chunk[:cut]])
                line += _count_line_breaks(block)
                yield block
                pending, size, chunk = [], 0, chunk[cut:]
            pending.append(chunk)
            size += len(chunk)
        yield "".join(pending)

    def _decode_chunks(self, stream: BinaryIO, encoding: str) -> Iterator[str]:
        reader = io.TextIOWrapper(cast(BinaryIO, _ByteSource(stream)), encoding, _MARK_UNDECODABLE, newline="")
        line, carried = 1, ""
        while True:
            try:
                decoded = reader.read(_CHUNK_CHARS)
            except UnicodeError:  # UTF-16 without a byte-order mark fails without calling the error handler
                decoded = _UNDECODABLE
            chunk, is_undecodable, _ = (carried + decoded).partition(_UNDECODABLE)
            if is_undecodable:
                raise make_line_error(
                    line + _count_line_breaks(chunk),
                    f"the text is not valid {encoding.removesuffix('-sig')}. Pass --encoding with the file's encoding, "
                    "such as cp1252 or utf-16, or save it as UTF-8",
                )
            # A final CR moves to the next chunk, which may begin with its LF.
            chunk, carried = (chunk[:-1], "\r") if decoded.endswith("\r") else (chunk, "")
            self.decoded_chars += len(chunk)
            line += _count_line_breaks(chunk)
            yield chunk
            if not decoded:
                return


def _count_line_breaks(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


class _ByteSource(io.RawIOBase):
    """Rejects known binary formats, and keeps TextIOWrapper from closing the caller's stream."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._prefix = stream, b""
        while len(self._prefix) < 4 and (data := stream.read(4)):  # a pipe may give a byte at a time
            self._prefix += data
        for signature, kind in _NOT_TEXT.items():
            if self._prefix.startswith(signature):
                raise InvalidInput(f"The file is not text: it is {kind}.")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        prefix, self._prefix = self._prefix, b""
        return prefix or self._stream.read(size)
