"""Random Pydantic and dataclass values are decoded equal and with the same types, or are refused."""

import dataclasses
import random
from collections import deque
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, StrEnum
from itertools import count
from typing import Any, Literal, NamedTuple
from uuid import UUID

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field, create_model

from handrail import DefinitionError, InvalidInput
from handrail.core.values.argument_digest import PassedArguments
from handrail.core.values.codec import Codec


class Level(Enum):
    LOW = 1
    HIGH = 2


class Color(StrEnum):
    RED = "red"


SCALARS = {
    int: [0, 1, -7, 10**30],
    bool: [True, False],
    float: [0.1, 1.0, -2.5e300],
    str: ["", "1", "red", "2024-01-02", "null", '"\t\r:', "\0😀"],
    bytes: [b"", b"text", b"\xff\x00"],
    Decimal: [Decimal("1"), Decimal("120.50"), Decimal("1.234567890123456789")],
    date: [date(2024, 1, 2)],
    datetime: [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5, 6, UTC)],
    timedelta: [timedelta(days=400, microseconds=1), timedelta(seconds=-1)],
    UUID: [UUID(int=5)],
    Level: list(Level),
    Color: list(Color),
}


class GeneratedType(NamedTuple):
    annotation: Any
    generate_value: Callable[[], Any]


class TypeGenerator:
    """With `allows_lossy`, it also generates unions that overlap, subclasses, excluded fields and NaN."""

    def __init__(self, seed, *, allows_lossy):
        self.random, self.allows_lossy, self.class_numbers = random.Random(seed), allows_lossy, count()

    def is_lossy(self):
        return self.allows_lossy and self.random.random() < 0.15

    def generate_scalar(self):
        annotation = self.random.choice(list(SCALARS))
        values = [*SCALARS[annotation], *([float("nan")] if annotation is float and self.is_lossy() else [])]
        return GeneratedType(annotation, lambda: self.random.choice(values))

    def generate_type(self, depth):
        if depth == 0:
            return self.generate_scalar()
        generators = [self.generate_container, self.generate_union, self.generate_model, self.generate_dataclass]
        return self.random.choice(generators)(depth - self.random.randint(1, depth))

    def generate_container(self, depth):
        item, key = self.generate_type(depth), self.generate_scalar()

        def generate_list(element=item):
            return [element.generate_value() for _ in range(self.random.randrange(3))]

        return self.random.choice(
            [
                GeneratedType(list[item.annotation], generate_list),
                GeneratedType(deque[item.annotation], lambda: deque(generate_list())),
                GeneratedType(tuple[item.annotation, ...], lambda: tuple(generate_list())),
                GeneratedType(
                    tuple[key.annotation, item.annotation], lambda: (key.generate_value(), item.generate_value())
                ),
                GeneratedType(frozenset[key.annotation], lambda: frozenset(generate_list(key))),
                GeneratedType(dict[str, item.annotation], lambda: dict(zip("ab", generate_list(), strict=False))),
                GeneratedType(dict[int, item.annotation], lambda: dict(enumerate(generate_list()))),
            ]
        )

    def generate_union(self, depth):
        if self.allows_lossy:
            first, second = self.generate_type(depth), self.generate_type(depth)
        elif self.random.random() < 0.5:
            first, second = self.generate_type(depth), GeneratedType(None, lambda: None)
        else:
            first, second = self.generate_model(depth, is_tagged=True), self.generate_model(depth, is_tagged=True)
        return GeneratedType(
            first.annotation | second.annotation, lambda: self.random.choice([first, second]).generate_value()
        )

    def generate_fields(self, depth):
        return {name: self.generate_type(depth) for name in "abc"[: self.random.randint(1, 3)]}

    def generate_model(self, depth, *, is_tagged=False):
        name, fields, definitions, optional = f"Model{next(self.class_numbers)}", self.generate_fields(depth), {}, set()
        for key, field in fields.items():
            annotation = field.annotation
            options = self.random.choice([{}, {"default": None}, {"default_factory": field.generate_value}])
            if options:
                optional.add(key)
            if "default" in options:
                annotation |= None
            if self.random.random() < 0.2:
                options["alias"] = key.upper()
            definitions[key] = annotation, Field(**options, exclude=self.is_lossy() and self.is_lossy())
        if is_tagged:
            definitions["kind"] = Literal[name], name
        extra = self.random.choice(["ignore", "forbid", "allow"])
        namespace = {"model_config": ConfigDict(extra=extra, validate_by_name=True)}
        if self.random.random() < 0.3:
            namespace["computed"] = computed_field(property(lambda _: 1), return_type=int)
        model = create_model(name, __base__=type("Base", (BaseModel,), namespace), **definitions)
        actual = create_model(f"Sub{name}", __base__=model, added=(int, 1)) if self.is_lossy() else model

        def generate_value():
            names = [key for key in fields if key not in optional or self.random.random() < 0.5]
            return actual(**{key: fields[key].generate_value() for key in names})

        return GeneratedType(model, generate_value)

    def generate_dataclass(self, depth):
        name, fields = f"Data{next(self.class_numbers)}", self.generate_fields(depth)
        cls = dataclasses.make_dataclass(name, [(key, field.annotation) for key, field in fields.items()])
        actual = dataclasses.make_dataclass(f"Sub{name}", [("added", int, 1)], bases=(cls,)) if self.is_lossy() else cls
        return GeneratedType(cls, lambda: actual(**{key: field.generate_value() for key, field in fields.items()}))


def describe_exactly(value):
    """A form in which == also compares every type, digit and set field."""
    if isinstance(value, BaseModel):
        return type(value), sorted(value.model_fields_set), describe_exactly(dict(value))
    if dataclasses.is_dataclass(value):
        return type(value), describe_exactly(vars(value))
    if isinstance(value, dict):
        return {repr(key): describe_exactly(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return type(value), [describe_exactly(item) for item in value]
    if isinstance(value, frozenset):
        return frozenset(map(describe_exactly, value))
    return type(value), value.isoformat() if isinstance(value, datetime) else repr(value)


def check_seed(seed, *, allows_lossy):
    generator = TypeGenerator(seed, allows_lossy=allows_lossy)
    generated = (generator.generate_model if seed % 2 else generator.generate_dataclass)(2)
    codec = Codec(generated.annotation, is_input=seed % 3 == 0)
    for _ in range(3):
        value = generated.generate_value()
        stored = codec.encode(value)
        assert describe_exactly(codec.decode(stored)) == describe_exactly(value), f"seed {seed}: {stored}"
        # An approval validates the stored form again, which must change nothing.
        assert describe_exactly(codec.decode(codec.normalize_json(stored))) == describe_exactly(value), f"seed {seed}"


@pytest.mark.parametrize("first_seed", [0, 1000])
def test_values_of_unambiguous_types_are_always_decoded_exactly(first_seed):
    for seed in range(first_seed, first_seed + 100):
        check_seed(seed, allows_lossy=False)


def test_any_value_is_decoded_exactly_or_refused():
    outcomes = []
    for seed in range(300):
        try:
            check_seed(seed, allows_lossy=True)
        except (DefinitionError, InvalidInput) as error:
            outcomes.append(DefinitionError if isinstance(error, DefinitionError) else InvalidInput)
        else:
            outcomes.append(None)
    assert min(map(outcomes.count, [None, DefinitionError, InvalidInput])) >= 5


def test_values_with_the_same_digest_have_the_same_class():
    for seed in range(100):
        generated = TypeGenerator(seed, allows_lossy=False).generate_union(1)
        codec, values_by_digest = Codec(dict[str, generated.annotation]), {}
        for _ in range(10):
            value = generated.generate_value()
            run_digest = PassedArguments({"value": value}, codec).build_run_digest()
            assert type(values_by_digest.setdefault(run_digest, value)) is type(value), f"seed {seed}"
