"""The JSON Schema and the list of keys, both derived from the model."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from wheelyard.config.coerce import unwrap
from wheelyard.config.model import Config, Settings

_SCALAR = {"type": ["string", "number", "boolean"]}


class Key(msgspec.Struct, frozen=True):
    name: str
    type: str
    default: str
    description: str
    can_be_overridden: bool


def json_schema() -> dict[str, Any]:
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "wheelyard config"}
    return header | _schema(inspect.type_info(Config))


def keys() -> list[Key]:
    overridable = {field.encode_name for field in msgspec.structs.fields(Settings)}
    found = [Key(*key, key[0].partition(".")[0] in overridable) for key in _keys(inspect.type_info(Config), "")]
    return sorted(found, key=lambda key: key.can_be_overridden)


def _description(kind: inspect.Type) -> str:
    return str((kind.extra_json_schema or {}).get("description", "")) if isinstance(kind, inspect.Metadata) else ""


def _schema(kind: inspect.Type) -> dict[str, Any]:
    described = {"description": text} if (text := _description(kind)) else {}
    match kind := unwrap(kind):
        case inspect.StructType(fields=fields):
            properties = {field.encode_name: _schema(field.type) for field in fields}
            properties |= {
                name.replace("-", "_"): {**schema, "description": f"The same as `{name}`."}
                for name, schema in properties.items()
                if "-" in name
            }
            required = [field.encode_name for field in fields if field.required]
            return described | {
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": False,
            }
        case inspect.DictType(value_type=item):
            # An unquoted dotted key is a nested table.
            is_struct = isinstance(unwrap(item), inspect.StructType)
            values = _schema(item) if is_struct else {"anyOf": [_schema(item), {"type": "object"}]}
            return described | {"type": "object", "additionalProperties": values}
        case inspect.VarTupleType(item_type=item):
            return described | {"anyOf": [{"type": "array", "items": _schema(item)}, _schema(item)]}
        case inspect.UnionType(types=options):
            return described | {"anyOf": [*map(_schema, options)]}
        case inspect.LiteralType(values=values):
            return described | {"enum": list(values)}
        case inspect.BoolType():
            return described | {"type": "boolean"}
        case inspect.IntType():
            return described | {"type": "integer"}
        case inspect.FloatType():
            return described | {"type": "number"}
        case _:
            return described | _SCALAR


def _keys(kind: inspect.Type, prefix: str) -> Iterator[tuple[str, str, str, str]]:
    assert isinstance(kind, inspect.StructType)
    for field in kind.fields:
        name, inner = prefix + field.encode_name, unwrap(field.type)
        if isinstance(inner, inspect.StructType):
            yield from _keys(inner, f"{name}.")
            continue
        has_default = field.default is not msgspec.NODEFAULT and field.default not in ((), "", None, 0)
        default = (
            "required" if field.required else f"`{msgspec.json.encode(field.default).decode()}`" if has_default else ""
        )
        yield name, _type_name(inner), default, _description(field.type)
        if isinstance(inner, inspect.DictType) and isinstance(inner.value_type, inspect.StructType):
            yield from _keys(inner.value_type, f"{name}.NAME.")


def _type_name(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.LiteralType):
        return ", ".join(f"`{value}`" for value in kind.values)
    names = {
        inspect.VarTupleType: "list",
        inspect.DictType: "table",
        inspect.BoolType: "boolean",
        inspect.IntType: "number",
        inspect.FloatType: "number",
    }
    return names.get(type(kind), "string")
