"""Rewords pydantic's errors for someone who is editing a scenario file or a call."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from dpaudit.core.errors import InputError, suggest


def validated[Model: BaseModel](schema: type[Model], values: dict[str, Any], prefix: str = "") -> Model:
    """`values` as a `schema`, or an error with a line for each key at fault."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(prefix + line for line in _explain(error, schema))) from error


def refuse_any(problems: Mapping[str, object]) -> None:
    """For a model's validator: raise the first message whose condition holds."""
    for message, found in problems.items():
        if found:
            raise ValueError(message)


def _explain(error: ValidationError, schema: type[BaseModel]) -> list[str]:
    """One line for each key at fault: its dotted name, the problem and, where there is one, a suggestion."""
    lines = []
    for problem in error.errors():
        *parents, last = problem["loc"] or ("",)
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        kind, value = problem["type"], problem["input"]
        if kind == "extra_forbidden":
            text = f"unknown key. {_suggest_key(str(last), parents, schema)}"
        elif kind == "missing":
            text = "is required"
        elif kind == "value_error":
            text = str(problem["ctx"]["error"])
        else:
            should = "should be a table" if kind == "model_type" else problem["msg"].removeprefix("Input ")
            text = f"{should}, got {value!r:.60}"
            if kind == "literal_error" and isinstance(value, str):
                hint = suggest(value, re.findall(r"'(.*?)'", problem["ctx"]["expected"]))
                text += f". {hint}" if hint.endswith("?") else ""
        lines.append(f"{key}: {text}" if key else text)
    return lines


def _suggest_key(key: str, parents: list[Any], schema: type[BaseModel]) -> str:
    """Look in the key's own table, unless the very same key belongs to another."""
    tables = _tables(schema, "")
    homes = [name or "the top level" for name, table in tables.items() if key in table.model_fields]
    here = tables[".".join(part for part in parents if isinstance(part, str))].model_fields
    if homes:
        return f"It belongs in {' or '.join(homes)}."
    return suggest(key, here) if here else "There are no options here."


def _tables(annotation: Any, name: str) -> dict[str, type[BaseModel]]:
    """Every table within a type, by dotted name."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        found = {name: annotation}
        inner = [(f.annotation, f"{name}.{key}".lstrip(".")) for key, f in annotation.model_fields.items()]
    else:
        found, inner = {}, [(argument, name) for argument in get_args(annotation)]
    for child, child_name in inner:
        found |= _tables(child, child_name)
    return found


def first_problem(error: ValidationError) -> str:
    """Where a JSON document first departs from its schema, and how."""
    first = error.errors()[0]
    problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
    return f"{'.'.join(map(str, first['loc'])) or 'the top level'}: {problem}"
