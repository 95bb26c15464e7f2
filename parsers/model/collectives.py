"""The tensors of a collective that hold no data, where that depends on the rank or on the call."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.slots import Role, Scalar, Slots

RECEIVE_BUFFER = "a receive buffer, which may hold anything before the call"
NOT_THE_DESTINATION = "only the destination rank gets the result of a reduce"
NOT_ARRIVED = "the call is asynchronous, and its buffer was recorded before the data arrived"

_BATCH = "batch_isend_irecv"
_ROOT_KEYWORD = {"broadcast": "src", "reduce": "dst"}
_GROUP_POSITION = {"broadcast": "input.2", "reduce": "input.3"}
_ALWAYS_ASYNCHRONOUS = ("irecv", _BATCH)

_Arguments = dict[str, Scalar]


def excuse_buffers(slots: Slots, calls: Calls, rank: int | None) -> Slots:
    """`rank` is None if the dump does not say it. The slots must be in the order of their calls."""
    names = calls.op.converted(lambda op: op.rpartition(".")[2] if "Distributed." in op else "")
    is_asynchronous = names.map(_ALWAYS_ASYNCHRONOUS.__contains__)
    is_asynchronous[slots.call[slots.key.map(lambda key: key == "kwargs.async_op")]] = True
    chosen = names.is_set & (calls.forward < 0) & (names.map(_ROOT_KEYWORD.__contains__) | is_asynchronous)
    found: dict[int, str] = {}
    for call in np.flatnonzero(chosen).tolist():
        rows = range(*np.searchsorted(slots.call, (call, call + 1)).tolist())
        found |= _excuses(slots, rows, names[call], rank)
    if not found:
        return slots
    excuse = Coded.sparse(found, len(slots), "").converted(str)
    return replace(slots, excuse=excuse.where(excuse.is_set, slots.excuse))


def _excuses(slots: Slots, rows: range, name: str, rank: int | None) -> dict[int, str]:
    """For the slots of one call."""
    arguments = {slots.key[row] or "": value for row in rows if (value := slots.scalar[row]) is not None}
    tensors = [row for row in rows if slots.shape[row] is not None]
    inputs, outputs = ([row for row in tensors if slots.role[row] == it] for it in (Role.INPUT, Role.OUTPUT))
    found: dict[int, str] = {}
    if name == "reduce" and _is_root(name, arguments, rank) is False:
        found = dict.fromkeys(outputs, NOT_THE_DESTINATION)
    elif name == "broadcast":
        is_source = _is_root(name, arguments, rank)
        # Failing the rank, the source is told by its tensor, which the call leaves as it was.
        sent = list(_unchanged(slots, inputs, outputs)) if is_source is None else inputs * is_source
        found = {row: RECEIVE_BUFFER for row in inputs if row not in sent}
    elif name == _BATCH:
        operations = {row: f"{(slots.key[row] or '').rpartition('.')[0]}.op" for row in inputs}
        found = {row: RECEIVE_BUFFER for row, key in operations.items() if arguments.get(key) == "irecv"}
    if name in _ALWAYS_ASYNCHRONOUS or arguments.get("kwargs.async_op"):
        buffers = [row for row in inputs if row in found or slots.excuse[row]]
        found |= dict.fromkeys(_unchanged(slots, outputs, buffers), NOT_ARRIVED)
    return found


def _is_root(name: str, arguments: _Arguments, rank: int | None) -> bool | None:
    """Whether this rank is the source of a broadcast, or the destination of a reduce. None if unknown."""
    keyword = _ROOT_KEYWORD[name]
    root = arguments.get(f"kwargs.{keyword}", arguments.get("input.1"))
    if type(in_group := arguments.get(f"kwargs.group_{keyword}")) is int:
        group = arguments.get("kwargs.group", arguments.get(_GROUP_POSITION[name]))
        root = None
        with suppress(ValueError, TypeError, LookupError):
            root = json.loads(str(group))["group_ranks"][in_group]
    return root == rank if type(root) is int and rank is not None else None


def _unchanged(slots: Slots, rows: list[int], others: list[int]) -> Iterator[int]:
    """Those of `rows` that hold the same as one of `others`."""

    def content(row: int) -> object:
        figures = slots.stats[row].tobytes() if slots.has_stats[row] else b""
        known = figures or slots.checksum[row] or (slots.tensor[row] >= 0 and (int(slots.tensor[row]),))
        return (slots.shape[row], known) if known else row

    held = set(map(content, others))
    return (row for row in rows if content(row) in held)
