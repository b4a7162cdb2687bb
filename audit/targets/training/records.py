"""Takes a user's records apart and makes others of the same form, whatever that form is."""

import copy
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch

UserRecord = Any
"""A tensor, array or number, or tuples, lists and dicts of them. Anything else is passed on whole."""

_FACTORS = (0.0, 0.1, 0.3, 3.0, 10.0, 100.0, -1.0, -10.0)
"""Small inputs leave a layer's bias to carry the gradient, and large ones make sure that it is clipped."""


def mapped(change: Callable[..., Any], record: UserRecord, *others: UserRecord) -> UserRecord:
    """`record` with `change` applied to each field, and to the same field of `others` beside it."""
    if isinstance(record, Mapping):
        return {
            key: mapped(change, value, *(other[key] for other in others)) for key, value in record.items()
        }
    if isinstance(record, tuple) or (isinstance(record, list) and not _is_row(record)):
        items = [mapped(change, *group) for group in zip(record, *others, strict=True)]
        return record._make(items) if hasattr(record, "_make") else type(record)(items)
    return change(record, *others)


def fields(record: UserRecord) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, record)
    return found


def with_fields(record: UserRecord, values: Sequence[Any]) -> UserRecord:
    remaining = iter(values)
    return mapped(lambda _: next(remaining), record)


def fresh(record: UserRecord) -> UserRecord:
    """A copy, since a loop may work on what it reads in place."""
    return mapped(lambda field: field.clone() if torch.is_tensor(field) else copy.copy(field), record)


def stacked(records: Sequence[UserRecord]) -> UserRecord:
    """The records as one batch, in the form that indexing with a list gives."""

    def stack(*group: Any) -> Any:
        if torch.is_tensor(group[0]):
            return torch.stack(group)
        return np.stack(group) if isinstance(group[0], np.ndarray | np.generic) else list(group)

    return mapped(stack, *records)


def amplified(record: UserRecord, factor: float) -> UserRecord:
    """The record with its first real-valued field scaled. Later ones may be labels with a range."""
    values = fields(record)
    for place, value in enumerate(values):
        if (array := _array(value)) is not None and array.dtype.kind == "f":
            values[place] = _like(value, factor * array)
            break
    return with_fields(record, values)


def mutated(record: UserRecord, donor: UserRecord, rng: np.random.Generator) -> UserRecord:
    """The record with one field changed. Whole numbers, such as labels and token ids, keep values in use."""
    values, given = fields(record), fields(donor)
    place = rng.integers(len(values))
    old, new = _array(values[place]), given[place] if len(given) == len(values) else values[place]
    moves = _moves(old, _array(new), rng) if old is not None else []
    if moves and rng.random() < 0.8:
        new = _like(values[place], moves[rng.integers(len(moves))]())
    elif np.shape(old) != np.shape(_array(new)):
        # Fields of unequal length, such as tokens and their mask, only fit their own record.
        return donor
    values[place] = new
    return with_fields(record, values)


def mislabelled(record: UserRecord, donors: Sequence[UserRecord], rng: np.random.Generator) -> UserRecord:
    """The record with another's label, which a model only fits by memorising it. Text stays as it is."""
    if isinstance(record, Mapping):
        key: Any = next((name for name in ("labels", "label", "target", "y") if name in record), None)
    else:
        key = -1 if len(fields(record)) > 1 else None
    if key is None or (label := _array(record[key])) is None or label.size != 1:
        return record
    for place in rng.permutation(len(donors)).tolist():
        if not np.array_equal(_array(donors[place][key]), label):
            return mapped(lambda own, other: other if own is record[key] else own, record, donors[place])
    return record


def holds_every_record(value: Any, records: int) -> bool:
    """Whether an attribute of a data set, such as `tensors` or `targets`, has an entry for each record."""
    parts = value if isinstance(value, tuple) else [value]
    return any(
        isinstance(part, Sized) and getattr(part, "ndim", 1) and len(part) == records for part in parts
    )


def _moves(old: Any, other: Any, rng: np.random.Generator) -> list[Callable[[], Any]]:
    moves: list[Callable[[], Any]] = []
    if old.dtype.kind == "f":
        moves += [lambda: old * rng.choice(_FACTORS)] * 3
    if old.size > 1:
        axis = rng.integers(old.ndim)
        # Alike positions pull the same way, so their gradients add up instead of cancelling.
        moves.append(lambda: old.take([rng.integers(old.shape[axis])] * old.shape[axis], axis))
        moves.append(lambda: rng.permutation(old, axis=axis))
    if old.size > 1 and np.shape(other) == old.shape:
        moves.append(lambda: np.where(rng.random(old.shape) < 0.3, other, old))
    return moves


def _is_row(value: list[Any]) -> bool:
    """A list of plain numbers, or of such lists of one length, is one field, as token ids are."""
    return all(isinstance(item, int | float) for item in value) or all(
        isinstance(row, list) and len(row) == len(value[0]) and _is_row(row) for row in value
    )


def _array(field: Any) -> Any:
    if torch.is_tensor(field):
        if field.is_sparse:
            return None
        return (field.double() if field.is_floating_point() else field).numpy(force=True)
    array = np.asarray(field) if isinstance(field, np.ndarray | np.generic | list | int | float) else None
    return array if array is not None and array.dtype.kind in "biuf" else None


def _like(field: Any, array: Any) -> Any:
    array = np.asarray(array)
    if torch.is_tensor(field):
        return torch.tensor(array).to(field)
    return array.astype(field.dtype)[()] if isinstance(field, np.ndarray | np.generic) else array.tolist()
