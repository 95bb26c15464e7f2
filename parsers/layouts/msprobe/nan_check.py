"""The task `nan_check`, which records one thing for each call: the device's flag for a NaN or an overflow."""

from dataclasses import replace
from typing import Any

import numpy as np

from probe_tui.parsers.model.dtypes import is_float
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NAN, Role, Slots, Stats

_UNKNOWN, _CLEAR, _RAISED = range(3)


def read_nan_flags(entries: list[Any]) -> Array:
    """By entry. It is null where the flag could not be read."""
    written = (entry.get("is_nan") if isinstance(entry, dict) else None for entry in entries)
    return np.array([_CLEAR + bool(it) if isinstance(it, int) else _UNKNOWN for it in written], np.uint8)


def with_nan_flags(slots: Slots, flags: Array) -> Slots:
    """A call's flag goes to its float outputs. Where it has none, its other tensors stand in."""
    flag, is_output = flags[slots.call], slots.role == Role.OUTPUT
    marked = is_output & slots.dtype.map(is_float)
    for stand_ins in (is_output & slots.shape.is_set, slots.shape.is_set):
        marked |= stand_ins & ~np.isin(slots.call, slots.call[marked])
    marked &= flag != _UNKNOWN
    stats = slots.stats.copy()
    stats[marked & (flag == _RAISED), Stats._fields.index("nonfinite")] = HAS_NAN
    return replace(slots, has_stats=slots.has_stats | marked, stats=stats)
