"""Lets the API reference show a default's value, where the source has a constant's name."""

import importlib
import re
from typing import Any

import griffe


class Values(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        for parameter in func.parameters:
            if re.fullmatch("[A-Z][A-Z_]+", name := str(parameter.default)):
                parameter.default = _value(func.module, name)

    def on_attribute(self, *, attr: griffe.Attribute, **_: Any) -> None:
        if attr.docstring and attr.parent.is_module and attr.name.isupper():
            attr.value = _value(attr.module, attr.name)


def _value(module: griffe.Module, name: str) -> str:
    return repr(getattr(importlib.import_module(module.path), name))
