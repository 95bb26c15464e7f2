"""Finds the tensors that every rank of a run should hold alike, and does not."""

import numpy as np

from probe_tui.core.table.table import Measurements, Side
from probe_tui.parsers.model.lazy import Array

_SAME_FIGURE = 1e-6


def disagreeing_ranks(table: Measurements, side: Side) -> Array:
    """The rows whose tensor is not the same on every rank of this side."""
    rows = np.flatnonzero(table.replicated & side.present & side.shape.is_set)
    keys = table.step[rows] * len(table.name.values) + table.name.codes[rows]
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    odd = side.text.codes[rows] != side.text.codes[rows[first]][group]
    for column in (side.min, side.max, side.norm, side.nonfinite):
        values = column[rows].astype(np.float64)
        odd |= ~np.isclose(values, values[first][group], _SAME_FIGURE, 0, equal_nan=True)
    mask = np.zeros(len(table), bool)
    mask[rows] = np.isin(group, group[odd])
    return mask
