"""Turns a column of Python values into an Arrow array without changing any of them."""

import itertools
import json
import re
from contextlib import suppress
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

type Cells = pa.Array | list[Any]

_READS_AS_JSON = re.compile(r"-?[1-9]\d*(\.\d+)?$|-?0(\.\d+)?$|true$|false$|[\[{]")


def array(values: list[Any]) -> pa.Array:
    """Scalars of one type, or lists of them. Anything else becomes text, in which objects are JSON."""
    kinds = _leaf_types(values)
    if not kinds & {dict, set, UUID} and (len(kinds) <= 1 or kinds == {int, float}):
        # Arrow refuses an integer that a float can't hold exactly, and then it stays exact as text.
        for kind in (None, pa.uint64()) if kinds == {int} else (None,):
            with suppress(pa.ArrowException, OverflowError, ValueError, TypeError):
                return pa.array(values, kind)
    return _strings(values)


def types(values: list[Any]) -> pa.Array | None:
    """Which cells were text, for a mixed column where `array` would make 7 and "7" look alike."""
    if str not in (kinds := set(map(type, values))) or not kinds - {str, NoneType}:
        return None
    if not any(isinstance(value, str) and _READS_AS_JSON.match(value) for value in values):
        return None
    return pa.array([isinstance(value, str) for value in values])


def as_list(cells: Cells) -> list[Any]:
    """Python values, with a map as a dict."""
    return cells if isinstance(cells, list) else cells.to_pylist(maps_as_pydicts="lossy")


def as_text(values: pa.Array) -> pa.Array:
    """Any array as text. Nulls stay."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return values.cast(pa.large_string())
    return _strings(values.to_pylist())


def _leaf_types(values: list[Any]) -> set[type]:
    """The types inside any depth of lists. Lists beside scalars count as a type of their own."""
    while (kinds := set(map(type, values)) - {NoneType}) and kinds <= {list, tuple}:
        values = list(itertools.chain.from_iterable(filter(None, values)))
    return kinds


def _strings(values: list[Any]) -> pa.Array:
    # JSON may hold half of a surrogate pair, which UTF-8 can't.
    encoded = [None if value is None else _spelt(value).encode(errors="backslashreplace") for value in values]
    return pa.array(encoded, pa.large_string())


def _spelt(value: Any) -> str:
    if not isinstance(value, str | bool | int | float | list | tuple | dict):
        value = _simpler(value)
    try:
        return value if isinstance(value, str) else json.dumps(value, default=_simpler, ensure_ascii=False)
    except TypeError:
        # A key that JSON has no spelling for, such as a date.
        return repr(value)


def _simpler(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "tolist"):
        return value.tolist()
    return value.hex() if isinstance(value, bytes) else str(value)
