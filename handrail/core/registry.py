"""Definitions by name. Stored runs refer to code by these names, so each must be unique."""

import sys

from handrail.core.errors import DefinitionError


class Registry[T](dict[str, T]):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self._kind = kind
        self._defined_by: dict[str, object] = {}

    def add_definition(self, name: str, definition: T) -> None:
        """If a notebook cell runs again, its new definition replaces the old one."""
        caller = sys._getframe()
        while caller.f_back and caller.f_globals.get("__name__", "").startswith("handrail."):
            caller = caller.f_back
        is_interactive = caller.f_globals.get("__name__") == "__main__" and "__file__" not in caller.f_globals
        if name in self and not (is_interactive and self._defined_by[name] is not caller.f_code):
            raise DefinitionError(f'This app already has a {self._kind} "{name}". Give one of them another name=.')
        self[name], self._defined_by[name] = definition, caller.f_code
