"""python3 scripts/generate_reference.py: writes docs/reference/python.md from the public docstrings."""

import ast
import enum
import functools
import importlib
import inspect
import re
import sys
import tempfile
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/reference/python.md"
MODULE_NAMES = "handrail", "handrail.testing"
MAX_LINE_LENGTH = 110
# Users obtain instances of these classes from the app, so the page omits their constructors.
HANDLE_CLASSES = {"Agent", "Batch", "Memory", "Request", "Run", "Session", "Tool", "Workflow"}
CLIENT_ACCESSORS = "deliveries", "keys", "skipped_ticks"
# Other packages of Handrail also call methods of the public classes, so a name without an underscore is not
# necessarily public. A method is public if it is half of a sync/async pair, or if one of these two constants covers it.
FULLY_PUBLIC_CLASSES = {"Handrail", "Harness"}
UNPAIRED_PUBLIC_MEMBERS = {
    "Agent": ["attempt"],
    "BatchProgress": ["done", "failed"],
    "Client": ["asgi", "celery", "trace", "upgrade_schema"],
    "Embedder": ["embed"],
    "Request": ["arguments", "decisions", "previous_value", "status", "version"],
    "Step": ["degraded", "error_code", "logprobs"],
    "StreamEvent": ["text"],
    "ToolContext": ["defer"],
    "Usage": ["tokens"],
    "Workflow": ["map", "options"],
}
INTRODUCTION = """\
<!-- scripts/generate_reference.py generates this page from the docstrings. Do not edit it. -->

# Python API

This page lists every public name of `handrail` and `handrail.testing`. A blocking method and its async version take the
same parameters, so each pair is listed once. A `Duration` is a number of seconds, a `timedelta`, or a string such as
`"15m"` or `"1h30m"`."""


class WrapperRemover(ast.NodeTransformer):
    """Removes the wrappers that only validation and type checking need from annotations and default values."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match ast.unparse(node.value):
            case "Annotated":
                return self.visit(node.slice.elts[0])
            case "InstanceOf" | "SkipValidation":
                return self.visit(node.slice)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Lambda):
            return self.visit(node.func.body)
        is_wrapper = node.args and re.fullmatch(r"cast|_\w+", ast.unparse(node.func))
        return self.visit(node.args[-1]) if is_wrapper else node


def parse_definition(definition: typing.Any) -> typing.Any:
    """Return the syntax tree of a class or function, which has annotations and defaults as the source spells them."""
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def get_own_classes(cls: type) -> list[type]:
    """Return `cls` and its base classes within Handrail, base classes first."""
    if typing.is_typeddict(cls):
        bases = [base for base in cls.__orig_bases__ if typing.is_typeddict(base)]
        return [*(ancestor for base in bases for ancestor in get_own_classes(base)), cls]
    return [base for base in reversed(cls.__mro__) if base.__module__.startswith("handrail")]


def is_public_class(cls: type) -> bool:
    return any(cls.__name__ in importlib.import_module(name).__all__ for name in MODULE_NAMES)


def format_docstring(docstring: str | None) -> str:
    """Convert a Google-style docstring to Markdown, with each section's entries as a list."""

    def format_section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title.startswith("Example"):
            return f"\n```text\n{body}\n```\n\n"
        if title not in ("Args", "Attributes", "Raises"):
            return f"\n{title}: {' '.join(body.split())}\n\n"
        entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body))
        items = "\n".join("- " + re.sub(r"^([\w*., ]+):", r"`\1`:", entry) for entry in entries)
        return f"\n{'Raises:\n\n' if title == 'Raises' else ''}{items}\n\n"

    text = re.sub(r"^(\w+):\n((?:\n* +.*\n?)+)", format_section, inspect.cleandoc(docstring or ""), flags=re.M)
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def format_class_docstring(cls: type) -> str:
    # `__doc__` is unsuitable, because a dataclass without a docstring generates one from its fields.
    return format_docstring(ast.get_docstring(parse_definition(cls)))


def format_signature(name: str, function: typing.Any, *, show_return_type: bool = True) -> str:
    node = parse_definition(function)
    arguments = node.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults

    def format_parameter(parameter: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(parameter) + (f" = {ast.unparse(default)}" if default else "")

    parameters = list(map(format_parameter, positional, defaults, strict=True))
    if arguments.posonlyargs:
        parameters.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (ast.unparse(arguments.vararg) if arguments.vararg else ""))
    parameters += map(format_parameter, arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    if arguments.kwarg:
        parameters.append("**" + ast.unparse(arguments.kwarg))
    if parameters[:1] in (["self"], ["cls"]):
        del parameters[: 2 if parameters[1:2] == ["/"] else 1]
    return_type = f" -> {ast.unparse(node.returns)}" if node.returns and show_return_type else ""
    signature = f"{name}({', '.join(parameters)}){return_type}"
    if len(signature) <= MAX_LINE_LENGTH:
        return signature
    return f"{name}(\n{''.join(f'    {parameter},\n' for parameter in parameters)}){return_type}"


def format_code(lines: list[str]) -> str:
    # The docs' tests execute every block that is marked `python`, and ruff reformats such blocks.
    return "```text\n" + "\n".join(lines) + "\n```" if lines else ""


def get_field_default(value: ast.expr | None) -> ast.expr | None:
    """Return a field's default value, without the `field()` or `Field()` call that may wrap it."""
    if not (isinstance(value, ast.Call) and ast.unparse(value.func).lower().endswith("field")):
        return value
    keywords = {keyword.arg: keyword.value for keyword in value.keywords}
    if "default_factory" in keywords:
        return ast.Call(keywords["default_factory"])
    return keywords.get("default", next(iter(value.args), None))


def get_field_declarations(cls: type) -> list[str]:
    """Return the source of the annotated public fields of `cls`, including the inherited fields."""
    declarations = {}
    for base in get_own_classes(cls):
        for node in parse_definition(base).body:
            is_field = isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation)
            if is_field and not node.target.id.startswith("_"):
                node.value = get_field_default(node.value)
                declarations[node.target.id] = ast.unparse(WrapperRemover().visit(node))
    return list(declarations.values())


def find_async_name(name: str, members: dict[str, typing.Any]) -> str | None:
    # `await` is a keyword, so the async version of `wait` is `await_`.
    return next((candidate for candidate in (f"a{name}", f"a{name}_") if candidate in members), None)


def get_underlying_function(member: typing.Any) -> typing.Any:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return getattr(member, "__func__", member)


def find_constructor(cls: type) -> typing.Any:
    """Return the `__init__` that the source of `cls` or of a base class defines, or None if it is generated."""
    for base in reversed(get_own_classes(cls)):
        if "__init__" in vars(base):
            is_in_source = any(getattr(node, "name", None) == "__init__" for node in parse_definition(base).body)
            return base.__init__ if is_in_source else None
    return None


def get_public_members(cls: type) -> dict[str, typing.Any]:
    members = {
        name: member
        for base in get_own_classes(cls)
        for name, member in vars(base).items()
        if not name.startswith("_") and inspect.isfunction(get_underlying_function(member))
    }
    names = set(members if cls.__name__ in FULLY_PUBLIC_CLASSES else UNPAIRED_PUBLIC_MEMBERS.get(cls.__name__, ()))
    for name in members:
        if async_name := find_async_name(name, members):
            names |= {name, async_name}
    return {name: members[name] for name in sorted(names)}


class ReferenceRenderer:
    """Renders the page, and collects the option types that the public signatures mention."""

    def __init__(self) -> None:
        self.option_types: dict[str, type] = {}

    def render_page(self) -> str:
        blocks = [INTRODUCTION]
        for module in map(importlib.import_module, MODULE_NAMES):
            members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
            sync_names = {find_async_name(name, members): name for name in members}
            links = (f"[`{name}`](#{sync_names.get(name, name).lower()})" for name in members)
            blocks += [f"## {module.__name__}", ",\n".join(links), *self.render_members("###", members)]
        blocks += ["## Options", "A signature with `**options: Unpack[...]` accepts these fields as keyword arguments."]
        for name, option_type in sorted(self.option_types.items()):
            blocks += [f"### {name}", format_code(get_field_declarations(option_type))]
            blocks += [format_class_docstring(base) for base in reversed(get_own_classes(option_type))]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def render_members(self, heading: str, members: dict[str, typing.Any], prefix: str = "") -> Iterator[str]:
        async_names = {name: find_async_name(name, members) for name in members}
        for name, member in members.items():
            if name in async_names.values():
                continue
            yield f"{heading} {prefix}{name}"
            if inspect.isclass(member):
                yield from self.render_class(name, member)
            elif inspect.isfunction(get_underlying_function(member)):
                yield from self.render_function(name, async_names[name], members)
            else:
                yield format_class_docstring(type(member))

    def render_function(self, name: str, async_name: str | None, members: dict[str, typing.Any]) -> Iterator[str]:
        function = get_underlying_function(members[name])
        async_function = get_underlying_function(members[async_name]) if async_name else None
        docstring = (async_function and inspect.getdoc(async_function)) or inspect.getdoc(function)
        if isinstance(members[name], property | functools.cached_property):
            signatures = [f"{name}: {ast.unparse(parse_definition(function).returns)}"]
        else:
            # A generated sync wrapper takes *args and **kwargs, so only the async method has the real signature.
            source = async_function if inspect.iscoroutinefunction(async_function) else function
            prefix = "async " if inspect.iscoroutinefunction(function) else ""
            signatures = [format_signature(prefix + name, form) for form in typing.get_overloads(source) or [source]]
            self.collect_option_types(source)
        yield format_code(signatures)
        yield format_docstring(docstring)
        if async_name:
            yield f"Async version: `{async_name}()`."

    def render_class(self, name: str, cls: type) -> Iterator[str]:
        public_bases = [base for base in get_own_classes(cls)[:-1] if is_public_class(base)]
        constructor = None if name in HANDLE_CLASSES else find_constructor(cls)
        if issubclass(cls, enum.Enum):
            yield format_code([f"{member.name} = {member.value!r}" for member in cls])
        elif issubclass(cls, Exception):
            bases = ", ".join(base.__name__ for base in cls.__bases__)
            yield format_code([f'class {name}({bases})  # code = "{cls.code}"'])
        elif constructor:
            yield format_code([format_signature(name, constructor, show_return_type=False)])
            self.collect_option_types(constructor)
        elif name not in HANDLE_CLASSES:
            yield format_code(get_field_declarations(cls))
        yield format_class_docstring(cls)
        yield format_docstring(constructor and constructor.__doc__)
        if public_bases and not issubclass(cls, Exception):
            base_name = public_bases[-1].__name__
            yield f"`{name}` also has the members of [`{base_name}`](#{base_name.lower()})."
        inherited_names = {member_name for base in public_bases for member_name in dir(base)}
        members = {key: member for key, member in get_public_members(cls).items() if key not in inherited_names}
        yield from self.render_members("####", members, f"{name}.")
        if name == "Client":
            yield from self.render_accessors(cls)

    def render_accessors(self, client_class: type) -> Iterator[str]:
        """Render the methods of `Client.keys` and its siblings, whose classes are not exported."""
        with tempfile.TemporaryDirectory() as directory:
            client = client_class(f"sqlite:///{directory}/handrail.db", "")
            client.close()
        for name in CLIENT_ACCESSORS:
            yield from self.render_members("####", get_public_members(type(getattr(client, name))), f"Client.{name}.")

    def collect_option_types(self, function: typing.Any) -> None:
        for name in re.findall(r"Unpack\[(\w+)\]", ast.unparse(parse_definition(function).args)):
            self.option_types[name] = inspect.unwrap(function).__globals__[name]


def render_reference() -> str:
    return ReferenceRenderer().render_page()


if __name__ == "__main__":
    from environment import VENV, run_module

    if Path(sys.prefix).resolve() != VENV.resolve():
        run_module("test", "scripts.generate_reference")
    PAGE.write_text(render_reference())
