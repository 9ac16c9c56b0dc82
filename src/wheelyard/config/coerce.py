"""Turns TOML as people type it into what a model's types expect."""

import re
from typing import Any, NoReturn

from msgspec import inspect

from wheelyard.errors import InputError, suggest


class Number(str):
    """A TOML float as it was written, so that 3.10 never becomes 3.1."""


def unwrap(kind: inspect.Type) -> inspect.Type:
    """The type without its description and without None, which TOML cannot express."""
    if isinstance(kind, inspect.Metadata):
        return unwrap(kind.type)
    if isinstance(kind, inspect.UnionType) and kind.includes_none:
        return next(option for option in kind.types if not isinstance(option, inspect.NoneType))
    return kind


class Coercer:
    def __init__(self, where: str, *, partial: bool = False) -> None:
        self._where = where
        self._partial = partial

    def coerce(self, value: Any, kind: inspect.Type, key: str) -> Any:
        match kind := unwrap(kind):
            case inspect.StructType():
                return self._struct(self._expect(value, dict, key, "a table"), kind, key)
            case inspect.DictType(value_type=item):
                table = self._expect(value, dict, key, "a table")
                table = table if isinstance(unwrap(item), inspect.StructType | inspect.DictType) else _flatten(table)
                return {name: self.coerce(entry, item, f"{key}.{name}") for name, entry in table.items()}
            case inspect.VarTupleType(item_type=item):
                if not isinstance(value, list):
                    return [self.coerce(value, item, key)]
                return [self.coerce(entry, item, f"{key}[{index}]") for index, entry in enumerate(value)]
            case inspect.UnionType(types=options):
                chosen = next(o for o in options if isinstance(o, inspect.VarTupleType) == isinstance(value, list))
                return self.coerce(value, chosen, key)
            case inspect.LiteralType(values=values):
                text = self._text(value, key).strip().lower()
                return (
                    text
                    if text in values
                    else self._refuse(key, f"cannot be {text!r}", suggest(text, map(str, values)))
                )
            case inspect.BoolType():
                return self._expect({"true": True, "false": False}.get(str(value).lower()), bool, key, "true or false")
            case inspect.IntType():
                return int(self._expect(str(value) if str(value).isdecimal() else None, str, key, "a whole number"))
            case inspect.FloatType():
                number = re.fullmatch(r"\d{1,9}(\.\d+)?", str(value), re.ASCII)
                return float(self._expect(number, re.Match, key, "a number, like 4 or 1.5")[0])
            case _:
                return self._text(value, key)

    def _struct(self, table: dict[str, Any], kind: inspect.StructType, key: str) -> dict[str, Any]:
        fields = {field.encode_name: field for field in kind.fields}
        prefix = f"{key}." if key else ""
        result = {}
        for typed, value in table.items():
            name = typed.lower().replace("_", "-")
            if name not in fields:
                self._refuse(prefix + typed, "is not a known key", suggest(name, fields))
            if name in result:
                self._refuse(prefix + name, "is set twice, in two spellings", "Remove one.")
            result[name] = self.coerce(value, fields[name].type, prefix + name)
        for name, field in fields.items():
            if field.required and name not in result and not self._partial:
                self._refuse(prefix + name, "is missing", "Add it.")
        return result

    def _text(self, value: Any, key: str) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return str(self._expect(value, (str, int), key, "a string"))

    def _expect(self, value: Any, kinds: type | tuple[type, ...], key: str, wanted: str) -> Any:
        return value if isinstance(value, kinds) else self._refuse(key, f"must be {wanted}", "")

    def _refuse(self, key: str, problem: str, fix: str) -> NoReturn:
        raise InputError(f"{self._where}: `{key or 'the config'}` {problem}", fix)


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """An unquoted `cmake.build-type` is a nested table to TOML, and one key to its writer."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
