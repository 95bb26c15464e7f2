"""Tells an intended infinity, such as an attention mask, from an overflow."""

import numpy as np

from probe_tui.core.table.table import Measurements, Side
from probe_tui.parsers.model.calls import MASKS, MODULE
from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, Role


def unexpected_nonfinite(table: Measurements, side: Side) -> Array:
    """The rows of one side that hold a NaN, or an infinity that is not meant to be there."""
    nonfinite: Array = side.nonfinite > 0
    return nonfinite & ~_intended_infinities(table, side) if nonfinite.any() else nonfinite


def absorbed_overflows(table: Measurements) -> Array:
    """The rows of an overflow that a tanh or a sigmoid takes back at once, as in the cube of a GELU."""
    golden, test = table.golden, table.test
    absorbed = np.zeros(len(table), bool)
    rows = np.flatnonzero(table.nonfinite_differs & (table.call >= 0))
    saturates = table.op.map(lambda op: op.lower().endswith(("tanh", "sigmoid")))
    if not saturates[rows].any():
        return absorbed
    is_overflow = ((golden.nonfinite | test.nonfinite) & HAS_NAN == 0) & ~table.gradient
    is_overflow &= np.fmax(golden.magnitude(), test.magnitude()) > FLOATS["float16"].largest
    for chain in np.split(rows, np.flatnonzero(np.diff(table.call[rows]) > 1) + 1):
        last = chain[-1]
        absorbed[chain] = saturates[last] and table.role[last] == Role.INPUT and is_overflow[chain[0]]
    return absorbed


def _intended_infinities(table: Measurements, side: Side) -> Array:
    """An attention mask holds -inf on purpose.

    We treat a tensor as a mask if it enters a call with -inf but no NaN or +inf, and no recorded call
    overflowed into it. A call may pass a mask on. An argument may be infinite too. A weight or a gradient
    is never a mask.
    """
    bits = side.nonfinite
    intended = np.zeros(len(table), bool)
    learnt = table.gradient | (table.role == Role.PARAMETER)
    rows = np.flatnonzero((bits > 0) & (bits & HAS_NAN == 0) & ~learnt)
    columns = (table.block, table.call, table.parent, table.role, table.traits, table.numel, side.max, bits)
    given: dict[int, int] = {}  # by call: the signs of the intended infinities that went in
    overflowing_calls: set[int] = set()
    overflowed: set[tuple[int, float, float]] = set()  # tensors, known by their figures
    values = zip(rows.tolist(), *(column[rows].tolist() for column in columns), strict=True)
    for row, block, call, parent, role, traits, numel, high, signs in values:
        figures = (block, numel, high if high == high else -np.inf)  # NaN: no element is finite
        looks_like_mask = signs == HAS_NEGATIVE_INF and high == 0 and numel > 1
        if call < 0:
            meant = looks_like_mask or bool(table.scalar[row] and signs == HAS_NEGATIVE_INF)
        elif role == Role.OUTPUT:
            meant = call not in overflowing_calls and not signs & ~given.get(call, 0)
            meant |= looks_like_mask and bool(traits & MODULE) and figures not in overflowed
            meant |= signs == HAS_NEGATIVE_INF and bool(traits & MASKS) and call not in overflowing_calls
        else:
            meant = role == Role.ARGUMENT or (signs == HAS_NEGATIVE_INF and figures not in overflowed)
        intended[row] = meant
        if meant:
            for receiver in (call, parent):
                given[receiver] = given.get(receiver, 0) | signs
        else:
            overflowed.add(figures)
            overflowing_calls.add(call)
    return intended
