"""Build dataclasses from parsed JSON or TOML, checking each value against its annotation."""

import dataclasses
import functools
import types
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from cfx_runtime.errors import InputError, unknown_name

Record = TypeVar("Record")

_annotations = functools.cache(get_type_hints)


def parse(kind: type[Record], value: object, where: str) -> Record:
    """Raise `InputError` with the path, starting at `where`, of the first value that is wrong."""
    return cast(Record, _convert(kind, value, where))


def _convert(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any or type(value) is kind or (origin is Literal and value in arguments):
        return value
    if kind is float and type(value) is int:
        return float(value)
    if origin in (Union, types.UnionType):
        return _first_fit(arguments, value, where)
    if origin is tuple and isinstance(value, list | tuple):
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(kinds) == len(value):
            return tuple(_convert(*pair, where) for pair in zip(kinds, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {key: _convert(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value, where)
    raise InputError(f"{where} should be {_describe(kind)}, not {value!r:.60}")


def _first_fit(kinds: tuple[Any, ...], value: Any, where: str) -> Any:
    errors = []
    for kind in kinds:
        try:
            return _convert(kind, value, where)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _record(kind: Any, values: dict[str, Any], where: str) -> Any:
    kinds = _annotations(kind)
    for name in values:
        if name not in kinds:
            raise InputError(f"{where}: {unknown_name('key', name, kinds)}")
    for field in dataclasses.fields(kind):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise InputError(f"{where} lacks {field.name!r}")
    return kind(
        **{name: _convert(kinds[name], item, f"{where}.{name}") for name, item in values.items()}
    )


def _describe(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if origin is tuple:
        return "a list" if arguments[-1] is ... else f"a list of {len(arguments)}"
    words = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
    return words.get(kind, "a table")
