"""Tells an intended infinity, such as an attention mask, from an overflow."""

import numpy as np

from probe_tui.core.table.table import Table
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, MODULE, Role


def intended_infinities(table: Table, side: str) -> Array:
    """The rows of one side whose only non-finite values are meant to be there.

    An infinity is intended when it is an argument, when a call passes on an intended one, or when a
    tensor that no recorded call spoilt arrives with -inf alone. A weight or a gradient is never a mask.
    """
    bits = table[f"{side}_nonfinite"]
    intended = np.zeros(len(table), bool)
    learnt = table["gradient"] | (table["role"] == Role.PARAMETER)
    rows = np.flatnonzero((bits > 0) & (bits & HAS_NAN == 0) & ~learnt)
    columns = ("block", "call", "parent", "role", "traits", "numel", f"{side}_max", f"{side}_nonfinite")
    given: dict[int, int] = {}  # by call: the signs of the intended infinities that went in
    spoilt_calls: set[int] = set()
    spoilt: set[tuple[int, float, float]] = set()  # tensors that a call overflowed, known by their figures
    values = zip(rows.tolist(), *(table[name][rows].tolist() for name in columns), strict=True)
    for row, block, call, parent, role, traits, numel, high, signs in values:
        figures = (block, numel, high if high == high else -np.inf)  # NaN: no element is finite
        looks_like_mask = signs == HAS_NEGATIVE_INF and high == 0 and numel > 1
        if call < 0:
            meant = looks_like_mask or bool(table["scalar"][row] and signs == HAS_NEGATIVE_INF)
        elif role == Role.OUTPUT:
            meant = call not in spoilt_calls and not signs & ~given.get(call, 0)
            meant |= looks_like_mask and bool(traits & MODULE) and figures not in spoilt
        else:
            meant = role == Role.ARGUMENT or (signs == HAS_NEGATIVE_INF and figures not in spoilt)
        intended[row] = meant
        if meant:
            for receiver in (call, parent):
                given[receiver] = given.get(receiver, 0) | signs
        else:
            spoilt.add(figures)
            spoilt_calls.add(call)
    return intended
