"""Saying in a user's words why a document does not fit its record: where, what, and the remedy.

msgspec finds the fault, and gives its place as a path such as `$.node[0].port`. The wording is made
here from the record's own types. Text that was given is not repeated, since it may be a secret.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import date, time
from typing import Any

import msgspec
from msgspec import inspect

from harness.core.errors import HarnessError, suggest

MOVE_UP = "move it to the top of the file, above the first [table]"
# A larger bound only keeps arithmetic finite, and would puzzle a reader.
LARGEST_BOUND_SHOWN = 1e6
GIVEN = {
    bool: "true or false",
    int: "a number",
    float: "a number with a fraction",
    str: "text",
    list: "a list",
    dict: "a table",
    date: "a date",
    time: "a time",
    type(None): "empty",
}

Trail = Sequence[str | int]


def explain(error: msgspec.ValidationError, document: Any, kind: Any) -> tuple[str, str]:
    """Return the problem and the remedy of what `msgspec.convert(document, kind)` raised."""
    message, _, path = str(error).rpartition(" - at `")
    message, path = (message, path) if message else (path, "")
    trail, value, types = _follow(path.partition("$")[2], str(error), document, kind)
    if path.startswith("key"):
        keys = [each.key_type for each in _choices(types) if isinstance(each, inspect.DictType)]
        return _at(trail, "a key is not allowed"), f"write {_wanted(keys)}"
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        problem = _at(trail, f"unknown key {unknown[1]!r}")
        return problem, _for_unknown(unknown[1], types, document, kind)
    if missing := re.fullmatch(r"Object missing required field `(.*)`", message):
        types = list(_inside(types, missing[1]))
        remedy = f"give it {_wanted(types)}"
        if any(map(_is_list_of_tables, _choices(types))):
            remedy = f"add a [[{missing[1]}]] table"
        return _at(trail, f"the key `{missing[1]}` is missing"), remedy
    if not re.match(r"Expected|Invalid|Number out of|Integer value", message):
        return _at(trail, message), ""  # a record's own check
    table, name = _name(trail)
    fault = "is not allowed as it is written"
    if ", got `" in message:
        given = (words for type_, words in GIVEN.items() if isinstance(value, type_))
        fault = f"cannot be {next(given, 'of that type')}"
    elif message.startswith("Invalid") or isinstance(value, int | float) or value == []:
        fault = f"cannot be {value!r}"
    remedy = f"give {_wanted(types)}"
    if isinstance(value, dict) and any(map(_is_list_of_tables, _choices(types))):
        remedy = f"write [[{trail[-1]}]], with double brackets, above each one"
    return _at(table, f"{name} {fault}"), remedy


def wanted(kind: Any) -> str:
    """Return the values of a type in words, such as `a whole number of at least 1`."""
    return _wanted([inspect.type_info(kind)])


def _follow(
    path: str, message: str, document: Any, kind: Any
) -> tuple[Trail, Any, list[inspect.Type]]:
    """Return the keys that lead to a path, the value there, and the types that it may have."""
    trail: list[str | int] = []
    value, types = document, [inspect.type_info(kind)]
    for field, index in re.findall(r"\.(\w[\w-]*)|\[(\d+|\.\.\.)\]", path):
        step = field or (
            int(index) if index.isdigit() else _faulty_key(message, document, kind, trail)
        )
        trail.append(step)
        types = list(_inside(types, step))
        value = value[step] if isinstance(value, dict | list | tuple) else None  # type: ignore[index]
    return trail, value, types


def _faulty_key(message: str, document: Any, kind: Any, trail: Trail) -> str:
    """Find the key that msgspec writes as `[...]`: the last of the fewest that give the fault."""
    table = document
    for step in trail:
        table = table[step]
    items = list(table.items())

    def fails(last: int) -> bool:
        try:
            msgspec.convert(_replaced(document, trail, dict(items[: last + 1])), kind)
        except (msgspec.ValidationError, HarnessError) as error:
            return str(error) == message
        return False

    key: str = items[bisect_left(range(len(items) - 1), True, key=fails)][0]
    return key


def _replaced(document: Any, trail: Trail, value: object) -> object:
    if not trail:
        return value
    copy: Any = dict(document) if isinstance(document, dict) else list(document)
    copy[trail[0]] = _replaced(document[trail[0]], trail[1:], value)
    return copy


def _choices(types: Sequence[inspect.Type]) -> Iterator[inspect.Type]:
    """Yield each alternative. One that has a `description` stays whole."""
    for each in types:
        if isinstance(each, inspect.UnionType):
            yield from _choices(each.types)
        elif not isinstance(each, inspect.NoneType):
            yield each


def _inside(types: Sequence[inspect.Type], step: str | int) -> Iterator[inspect.Type]:
    for each in _choices(types):
        if isinstance(each, inspect.Metadata):
            yield from _inside([each.type], step)
        elif isinstance(step, str) and isinstance(each, inspect.DictType):
            yield each.value_type
        elif isinstance(step, str):
            yield from (field.type for field in _fields([each]) if field.encode_name == step)
        elif isinstance(each, inspect.CollectionType):
            yield each.item_type
        elif isinstance(each, inspect.TupleType):
            yield from each.item_types[step : step + 1]


def _fields(types: Sequence[inspect.Type]) -> list[inspect.Field]:
    return [field for each in _choices(types) for field in getattr(each, "fields", ())]


def _for_unknown(key: str, types: Sequence[inspect.Type], document: Any, kind: Any) -> str:
    top = _fields([inspect.type_info(kind)])
    # In TOML, a line added at the end of a file joins its last table.
    if key in (field.encode_name for field in top) and key not in document:
        return MOVE_UP
    own = _fields(types)
    remedy = suggest(key, (field.encode_name for field in own))
    for table in [] if remedy.startswith("did you mean") else [*own, *top]:
        if key in (field.encode_name for field in _fields([table.type])):
            return f"it belongs under [{table.encode_name}]"
    return remedy


def _name(trail: Trail) -> tuple[Trail, str]:
    """Split a value's place into its table and its name there."""
    keys = [place for place, step in enumerate(trail) if isinstance(step, str)]
    last = keys[-1] if keys else -1
    # Within one of several tables, a nested key is written with dots.
    first = max((p + 1 for p in range(last) if p not in keys), default=max(last, 0))
    name = f"`{'.'.join(map(str, trail[first : last + 1]))}`" if keys else "it"
    for index in trail[last + 1 :]:
        name = f"item {int(index) + 1} of {name}"
    return trail[:first], name


def _at(table: Trail, problem: str) -> str:
    """Put a table first, as its file has it: `[campaign]`, or `[[node]] number 2`."""
    parts, keys = [], []
    for step in table:
        if isinstance(step, str):
            keys.append(step)
        else:
            parts.append(f"[[{'.'.join(keys)}]] number {step + 1}" if keys else f"item {step + 1}")
            keys = []
    if keys:
        parts.append(f"`{'.'.join(keys)}`" if parts else f"[{'.'.join(keys)}]")
    return f"in {', '.join(parts)}, {problem}" if parts else problem


def _is_list_of_tables(each: inspect.Type) -> bool:
    tables = inspect.StructType | inspect.DictType
    return isinstance(each, inspect.ListType) and isinstance(each.item_type, tables)


def _wanted(types: Sequence[inspect.Type]) -> str:
    choices = list(_choices(types))
    if any(isinstance(each, inspect.FloatType) for each in choices):
        choices = [each for each in choices if not isinstance(each, inspect.IntType)]
    *others, last = list(dict.fromkeys(map(_in_words, choices))) or ["another value"]
    return f"{', '.join(others)}, or {last}" if others else last


def _in_words(each: inspect.Type) -> str:
    match each:
        case inspect.Metadata():
            return str((each.extra_json_schema or {}).get("description") or _wanted([each.type]))
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType():
            return "a whole number" + _bounds(each)
        case inspect.FloatType():
            return "a number" + _bounds(each)
        case inspect.StrType():
            most = f", of at most {each.max_length:,} characters" if each.max_length else ""
            return f"text in quotes{most}"
        case inspect.LiteralType():
            return "one of " + ", ".join(msgspec.json.encode(v).decode() for v in each.values)
        case inspect.CollectionType():
            return _list_in_words(each)
        case inspect.TupleType():
            return f"a list of {len(each.item_types)} in [ ]"
        case inspect.StructType(fields=fields) if needed := [f for f in fields if f.required]:
            return "a table such as { " + ", ".join(f"{f.encode_name} = ..." for f in needed) + " }"
        case inspect.DictType() | inspect.StructType():
            return "a table of keys and values"
        case inspect.DateType():
            return "a date such as 2027-01-31"
    return "another value"


def _list_in_words(each: inspect.CollectionType) -> str:
    item = next(_choices([each.item_type]))
    example = "[1, 2]" if isinstance(item, inspect.IntType | inspect.FloatType) else '["a", "b"]'
    if _is_list_of_tables(each):
        example = "[{ ... }, { ... }]"
    size = f" of {each.min_length} or more" if each.min_length else ""
    if each.max_length:
        size = f" of {each.min_length or 0} to {each.max_length}"
    return f"a list{size}, such as {example}"


def _bounds(number: inspect.IntType | inspect.FloatType) -> str:
    if number.ge is not None and number.le is not None and number.le < LARGEST_BOUND_SHOWN:
        return f" from {number.ge:g} to {number.le:g}"
    bounds = {"above": number.gt, "of at least": number.ge, "below": number.lt, "up to": number.le}
    shown = [
        f" {word} {bound:g}"
        for word, bound in bounds.items()
        if bound is not None and bound < LARGEST_BOUND_SHOWN
    ]
    return " and".join(shown)
