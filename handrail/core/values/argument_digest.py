"""Decides whether two calls, or two starts, have the same arguments.

compute_digest() omits class names and unset defaults, so that a deploy may rename a class or add a field. That alone
makes `Charge(amount=5)` equal to `Refund(amount=5)`, so a second digest covers what distinguishes such values.
"""

import contextlib
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from handrail.core.errors import InvalidInput
from handrail.core.values.codec import Codec
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import load_marked
from handrail.core.values.size import SCALAR_TYPES, CollectedItems, ValueScan, get_fields, has_fields
from handrail.core.values.type_tree import TypeNode

type _Variant = tuple[tuple[object, ...], str, object]  # path, name of a tag field or _CLASS constant, value
_CLASS, _UNTYPED_CLASS = "<class>", "<untyped class>"


class PassedArguments:
    """A call's arguments as code passed them, within the size limit and with their iterators read."""

    __slots__ = ("_base_digest", "_has_iterators", "_variants", "values")

    def __init__(self, arguments: Mapping[str, object], codec: Codec) -> None:
        scan = ValueScan(arguments)
        self.values: dict[str, object] = scan.value
        self._has_iterators = scan.value is not arguments
        may_vary = scan.has_objects or scan.has_bytes
        self._variants = list(_list_variants(self.values, codec.type_node, ())) if may_vary else []
        try:
            self._base_digest = compute_digest(self.values)
        except InvalidInput:  # The declared type may serialize the value. If not, its error names the field.
            self._base_digest = compute_digest(json.loads(codec.encode(self.values)))

    def select_step_digest(self, is_in_journal: Callable[[str, str], bool], step_name: str) -> str:
        """Return the digest of a step, or an earlier form of it if only that is in the journal.

        The journal has the base digest if version 0.1 wrote it, or if a deploy has since made the type a union.
        """
        if not (self._variants or self._has_iterators):
            return self._base_digest
        # No declared type depends on the class of an untyped value, so a deploy may rename it.
        variants = [variant for variant in self._variants if variant[1] != _UNTYPED_CLASS]
        current = compute_digest([self._base_digest, variants]) if variants else self._base_digest
        return next(filter(partial(is_in_journal, step_name), self._list_candidates(current)), current)

    def _list_candidates(self, current: str) -> Iterator[str]:
        yield current
        yield self._base_digest
        if self._has_iterators:
            # Version 0.1 did not sort what an iterator yielded, and found the iterator of a child run exhausted.
            with contextlib.suppress(InvalidInput):
                yield compute_digest(_replace_collected(self.values, iter))
                yield compute_digest(_replace_collected(self.values, lambda items: []))

    def build_run_digest(self) -> str:
        """Return the digest that is_same_input() reads: the base, the variants and the names of the tag fields."""
        if not self._variants:
            return f"{self._base_digest}::"
        tag_names = sorted({name for _, name, _ in self._variants if name not in (_CLASS, _UNTYPED_CLASS)})
        return f"{self._base_digest}:{compute_digest(self._variants)}:{','.join(tag_names)}"


def is_same_input(first_digest: str, first_input: str, second_digest: str, second_input: str) -> bool:
    """Return whether a start repeats the run that has its id. A digest of version 0.1 has no colon."""
    if first_digest == second_digest or first_input == second_input:
        return True
    if ":" in first_digest:
        return compute_digest(load_marked(first_input)) == compute_digest(load_marked(second_input))
    first, second = json.loads(first_input), json.loads(second_input)
    base_digest, _, rest = second_digest.partition(":")
    if first_digest == base_digest:
        tag_names = set(rest.partition(":")[2].split(","))
        return _collect_tags(first, tag_names) == _collect_tags(second, tag_names)
    return _extends_with_nulls(first, second)


def _collect_tags(document: Any, names: set[str]) -> list[Any]:
    if isinstance(document, dict):
        tags = [document[name] for name in sorted(names & document.keys())]
        return tags + [tag for key in sorted(document) for tag in _collect_tags(document[key], names)]
    return [tag for item in document for tag in _collect_tags(item, names)] if isinstance(document, list) else []


def _extends_with_nulls(first: Any, second: Any) -> bool:
    """Version 0.1 stored an unset field as null, where it is now omitted."""
    if isinstance(first, dict) and isinstance(second, dict):
        return second.keys() <= first.keys() and all(_extends_with_nulls(first[key], second.get(key)) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_extends_with_nulls, first, second, strict=True))
    return type(first) is type(second) and first == second


def _list_variants(value: Any, node: TypeNode, path: tuple[object, ...]) -> Iterator[_Variant]:
    """Yield each unset tag field, or else the class of an object whose type allows several."""
    if type(value) in SCALAR_TYPES:
        return
    if has_fields(value):
        cls: type = type(value)
        tag_names = _get_tag_names(cls)
        for name in tag_names:
            if isinstance(value, BaseModel) and name not in value.model_fields_set:
                yield path, name, to_jsonable_python(getattr(value, name, None))
        if not tag_names and (node.is_untyped or len(node.classes) > 1):
            yield path, _UNTYPED_CLASS if node.is_untyped else _CLASS, type(value).__name__
        value = value.root if isinstance(value, RootModel) else get_fields(value)
    if isinstance(value, (bytes, bytearray)):  # compute_digest() cannot distinguish them from hexadecimal text.
        yield path, _CLASS, "bytes"
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _list_variants(value[key], node.get_child(key), (*path, str(key)))
    elif isinstance(value, (list, tuple, deque)):
        for index, item in enumerate(value):
            yield from _list_variants(item, node.get_child(index), (*path, index))
    elif isinstance(value, (set, frozenset)):
        variants = (_list_variants(item, node.get_child(0), (*path, compute_digest(item))) for item in value)
        yield from sorted(chain.from_iterable(variants), key=repr)


@lru_cache(maxsize=1024)
def _get_tag_names(cls: type) -> list[str]:
    """Return the fields of a model whose type is a Literal with one value."""
    fields = cls.model_fields if issubclass(cls, BaseModel) else {}
    literals = {name: field.annotation for name, field in fields.items() if get_origin(field.annotation) is Literal}
    return [name for name, literal in literals.items() if len(get_args(literal)) == 1]


def _replace_collected(value: Any, replace: Callable[[CollectedItems], object]) -> Any:
    if isinstance(value, CollectedItems):
        return replace(value)
    if isinstance(value, dict):
        return {key: _replace_collected(item, replace) for key, item in value.items()}
    return [_replace_collected(item, replace) for item in value] if isinstance(value, list) else value
