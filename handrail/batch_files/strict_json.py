"""A JSON parser that raises InvalidRow instead of dropping a digit, key or character."""

import json
import math
from decimal import Decimal
from typing import Any

from handrail.batch_files.rows import MAX_DEPTH, TOO_DEEP, InvalidRow, quote_text

LONE_SURROGATE = "the JSON has half of a character (an unpaired \\ud800 to \\udfff escape)"
HUGE_NUMBER = "the JSON has a number that is too large"


def parse_json(text: str) -> Any:
    """Parse `text`. Numbers with a fraction or an exponent become Decimal."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 20]
        location = f"character {error.pos + 1}, {quote_text(rest)}" if rest else "the end"
        raise InvalidRow(f"not valid JSON ({error.msg.removesuffix(' at')} at {location})") from None
    except RecursionError:
        raise InvalidRow(TOO_DEEP) from None
    except ValueError, ArithmeticError:
        raise InvalidRow(HUGE_NUMBER) from None


def to_storable(value: Any, depth: int = 0) -> Any:
    """Convert a parsed value to storable JSON types. A number that a float would round becomes a string."""
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeError:
                raise InvalidRow(LONE_SURROGATE) from None
        return value
    if isinstance(value, Decimal):
        rounded = float(value)
        return rounded if math.isfinite(rounded) and Decimal(repr(rounded)) == value else str(value)
    if isinstance(value, list | dict):
        if depth >= MAX_DEPTH:
            raise InvalidRow(TOO_DEEP)
        if isinstance(value, list):
            return [to_storable(item, depth + 1) for item in value]
        return {to_storable(key): to_storable(item, depth + 1) for key, item in value.items()}
    return value


def describe_repeated_key(key: str) -> str:
    return f"the JSON has the key {quote_text(key)} twice"


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise InvalidRow(describe_repeated_key(key))
        result[key] = value
    return result


def _reject_constant(name: str) -> None:
    raise InvalidRow(f"not valid JSON ({name} is not a JSON value; write null)")


_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_reject_constant, object_pairs_hook=_build_object)
