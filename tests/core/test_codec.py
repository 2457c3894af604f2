import os
import subprocess
import sys
from datetime import timedelta
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from handrail import InvalidInput
from handrail.core.durations import parse_duration
from handrail.core.values.codec import ANY_CODEC, Codec, SchemaCodec
from handrail.core.values.digest import compute_digest
from handrail.core.values.size import MAX_PAYLOAD_BYTES


class Reading(BaseModel):
    value: float
    unit_name: str = Field("m", alias="unitName")


def build_nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def build_cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Any, {"a": [1, float("nan")]}, r"a\.1: JSON cannot hold nan"),
        (list[Reading], [Reading(value=float("inf"))], r"0\.value: JSON cannot hold inf"),
        (dict[str, SecretStr], {"key": "hunter2"}, "key: secrets are never stored"),
        (Any, object(), "unknown type"),
        (Any, "\ud800", "surrogates"),
        (Annotated[int, AfterValidator(lambda dollars: dollars * 100)], 1, "changes each time"),
        pytest.param(str, "x" * MAX_PAYLOAD_BYTES, "over the limit", id="huge"),
        pytest.param(Any, build_nested(220), "recursion limit", id="deep"),
        pytest.param(Any, build_nested(100_000), "(?i)depth|circular", id="deeper"),
        pytest.param(Any, build_cyclic(), "(?i)circular", id="cyclic"),
    ],
)
def test_a_value_that_would_change_in_storage_is_rejected(annotation, value, message):
    with pytest.raises(InvalidInput, match=message):
        Codec(annotation).encode(value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Reading, Reading(value=0.1, unitName="km")),
        (Any, {"z": None, "a": "null NaN ********** \0 😀", "big": 10**30}),
        (set[str], set("abcdefghij")),
        (tuple[int, timedelta], (1, timedelta(days=1))),
        pytest.param(Any, build_nested(150), id="deep"),
    ],
)
def test_a_value_survives_a_round_trip(annotation, value):
    codec = Codec(annotation)
    assert repr(codec.decode(codec.encode(value))) == repr(value) or isinstance(value, set)
    assert codec.decode(codec.encode(value)) == value


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        ('{"a":1,"b":2}', '{"b": 2, "a": 1.0}', True),
        ("5", '"5"', True),
        ('"007"', '"7"', False),
        ("[1,2]", "[2,1]", False),
        ("1", "true", False),
        ('{"a":1}', '{"a":1,"b":null}', False),
    ],
)
def test_equivalence_ignores_only_formatting(left, right, same):
    assert ANY_CODEC.is_equivalent(left, right) is same


def test_a_schema_cannot_make_handrail_read_a_file_or_address(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(InvalidInput, match="Unresolvable"):
        SchemaCodec({"$ref": (tmp_path / "other.json").as_uri()}).decode("1")


def test_a_digest_is_the_same_in_every_process():
    program = (
        "from handrail.core.values.digest import compute_digest;"
        "s = set('abcdefgh'); print(compute_digest([s, dict.fromkeys(s)]))"
    )
    runs = (
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert len(set(runs)) == 1


def test_a_digest_survives_a_new_optional_field_and_notices_a_new_value():
    class Old(BaseModel):
        id: int

    class New(Old):
        tags: list[str] = Field(default_factory=list)

    changed = New(id=1)
    changed.tags.append("x")
    assert compute_digest(Old(id=1)) == compute_digest(New(id=1)) != compute_digest(changed)


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        (2, 2),
        ("1.5", 1.5),
        ("250ms", 0.25),
        ("15m", 900),
        ("1h 30m", 5400),
        ("2 days", 172800),
        (timedelta(hours=1), 3600),
    ],
)
def test_a_valid_duration_is_parsed(duration, expected):
    assert parse_duration(duration) == expected


@pytest.mark.parametrize(
    "duration", ["", "soon", "5 parsecs", "1M", "-1s", "1h30", -1, float("nan"), float("inf"), True, None]
)
def test_an_invalid_duration_is_rejected(duration):
    with pytest.raises(InvalidInput, match='such as "30s"'):
        parse_duration(duration)
