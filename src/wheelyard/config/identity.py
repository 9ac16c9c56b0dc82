"""A project's name, from wherever its backend would take it, without running any of its code."""

import ast
import configparser
import warnings
from contextlib import suppress
from typing import Any


def name_in_pyproject(pyproject: dict[str, Any]) -> str | None:
    for keys in (("project", "name"), ("tool", "poetry", "name")):
        value: Any = pyproject
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return value
    return None


def name_in_setup_cfg(text: str) -> str | None:
    with suppress(configparser.Error):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(text)
        return parser.get("metadata", "name")
    return None


def name_in_setup_py(text: str) -> str | None:
    """A literal in the call of `setup`, or a variable that is given one literal."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(text)))
        calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
        values = [keyword.value for call in calls for keyword in call.keywords if keyword.arg == "name"]
        if len(values) == 1 and isinstance(variable := values[0], ast.Name):
            assignments = (node for node in nodes if isinstance(node, ast.Assign))
            values = [node.value for node in assignments if ast.unparse(node.targets[0]) == variable.id]
        if len(values) == 1 and isinstance(literal := values[0], ast.Constant) and isinstance(literal.value, str):
            return literal.value
    return None
