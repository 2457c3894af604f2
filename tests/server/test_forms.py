from datetime import date
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from handrail import InvalidInput
from handrail.server.console.forms import build_arguments_form


class Node(BaseModel):
    name: str
    next: Node | None = None


class AllFieldTypes(BaseModel):
    count: int = 1
    ratio: float = 0.1
    urgent: bool = False
    size: Literal["s", "m", 3] = "s"
    day: date | None = date(2030, 1, 2)
    tags: list[str] = ["a"]
    node: Node = Node(name="two\nlines")
    anything: Any = {"deep": [1, None]}


SCHEMA, VALUE = AllFieldTypes.model_json_schema(), AllFieldTypes().model_dump(mode="json")


def list_controls(field):
    return (
        [control for part in field.parts.values() for control in list_controls(part)]
        if field.kind == "group"
        else [field]
    )


def submit_form(form, **entered):
    """Submit every control with CRLF line breaks, as a browser does."""
    return form.get_changes(
        {
            control.name: entered.pop(control.label, control.text).replace("\n", "\r\n")
            for control in list_controls(form)
        }
    )


def test_an_untouched_form_changes_nothing():
    assert (
        submit_form(build_arguments_form(SCHEMA, {**VALUE, "extra": 10**30}))
        == submit_form(build_arguments_form(SCHEMA))
        == {}
    )


def test_every_control_gives_its_type():
    entered = {"count": "7", "ratio": "2.5", "urgent": "yes", "size": "3", "day": "", "tags": '["b"]', "name": "a\nb"}
    assert submit_form(build_arguments_form(SCHEMA, VALUE), **entered) == {
        "count": 7,
        "ratio": 2.5,
        "urgent": True,
        "size": 3,
        "day": None,
        "tags": ["b"],
        "node": {"name": "a\nb", "next": None},
    }


def test_a_number_is_read_as_a_browser_writes_it():
    assert submit_form(build_arguments_form(SCHEMA, VALUE), count="007", ratio=".5") == {"count": 7, "ratio": 0.5}


@pytest.mark.parametrize("entered", [{"count": "many"}, {"count": ""}, {"tags": "[" * 5000}])
def test_a_parse_error_names_its_field(entered):
    with pytest.raises(InvalidInput, match=f"^{next(iter(entered))}: "):
        submit_form(build_arguments_form(SCHEMA, VALUE), **entered)
