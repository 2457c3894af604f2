"""Checks the options of a definition against their annotations, with Pydantic in strict mode.

Declare the options as a TypedDict or a dataclass. A `description` replaces Pydantic's wording in the error:

    class SearchOptions(TypedDict, total=False):
        retries: NonNegativeInt
        effect: Literal["read", "write"]
        calls: Annotated[dict[str, PositiveInt], Field(description='a dict such as {"search": 5}')]
        timeout: SkipValidation[Duration]  # parse_duration() checks it

    check_options("search", SearchOptions, options)  # In __post_init__: check_options(name, type(self), vars(self))
    check_option("search", "retries", retries, NonNegativeInt)

    DefinitionError: retries of search must be greater than or equal to 0, got -1.

Values are not converted. Strict mode rejects a bool for an int and a list for a tuple, and accepts an int for a float.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from handrail.core.errors import DefinitionError
from handrail.core.text import format_value

_CONFIG = ConfigDict(strict=True, arbitrary_types_allowed=True, allow_inf_nan=False)
_get_type_hints = cache(get_type_hints)


def check_options(owner: str, declaration: type, options: Mapping[str, object]) -> None:
    """Raise DefinitionError if `options` has a key that `declaration` lacks, or a value that its annotation rejects."""
    annotations = _get_type_hints(declaration, include_extras=True)
    for option, value in options.items():
        if option not in annotations:
            raise DefinitionError(f'"{option}" is not an option of {owner}; choose from {", ".join(annotations)}.')
        check_option(owner, option, value, annotations[option])


def check_option(owner: str, option: str, value: object, annotation: Any) -> None:
    """Raise DefinitionError if `annotation`, which must be hashable, rejects `value`."""
    try:
        _get_adapter(annotation).validate_python((value,))
    except ValidationError as error:
        descriptions = (getattr(marker, "description", None) for marker in getattr(annotation, "__metadata__", ()))
        messages = dict.fromkeys(detail["msg"] for detail in error.errors())  # A union has one message per member.
        phrases = (text.partition("Input should be ")[2] or f"valid ({text})" for text in messages)
        expected = next(filter(None, descriptions), None) or " or ".join(phrases)
        raise DefinitionError(f"{option} of {owner} must be {expected}, got {format_value(value)}.") from None


@cache
def _get_adapter(annotation: Any) -> TypeAdapter[Any]:
    # TypeAdapter rejects `config` if the outermost type is a dataclass or a TypedDict, hence the tuple.
    return TypeAdapter(tuple[annotation], config=_CONFIG)
