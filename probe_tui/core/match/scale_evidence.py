"""Reads the loss scale off one run's own trace.

The ratio to golden's gradients is no evidence: a gradient that is wrongly doubled has one too.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role, Slots

_PRINTED = 1e-4  # statistics have about seven digits, and 1 / scale is rounded
_ROUNDED = 2.0**-7  # a loss may be multiplied in bf16
_SAMPLED_GRADIENTS = 9
_RECENT_SCALARS = 8  # between a loss and its product lie a few casts and constants at most


class OwnOrder(NamedTuple):
    """One side of a pairing, with its rows in the order in which it made them."""

    rows: Array
    slots: Slots  # by row of the pairing, as are the following
    unscales: Array  # its call takes the scale out
    extra: Array  # its call is housekeeping, or the other run does not make it


class Scaling(NamedTuple):
    factor: float
    product: int | None = None  # the row of the multiplied loss


def factor_taken_out(trace: OwnOrder) -> float | None:
    """What the unscaling call divided by, from the gradients that went in and came out."""
    slots = trace.slots
    usable = (
        slots.gradient
        & (slots.statistic("nonfinite") == 0)
        & (slots.statistic("min") < slots.statistic("max"))
    )
    rows = trace.rows[usable[trace.rows]]
    is_unscaled = (trace.unscales & (slots.role == Role.OUTPUT))[rows]
    scaled = rows[np.cumsum(is_unscaled) == 0][::-1]
    sample = rows[is_unscaled][:_SAMPLED_GRADIENTS].tolist()
    votes: Counter[float] = Counter()
    shapes = slots.shape.codes[scaled]
    for after in sample:
        alike = scaled[shapes == slots.shape.codes[after]]
        plain = extremes(slots, after)
        factors = (proportion(extremes(slots, before), plain, _PRINTED) for before in alike.tolist())
        if factor := next(filter(None, factors), None):
            votes[factor] += 1
            if 2 * votes[factor] > len(sample):
                return factor
    return None


def loss_multiplication(trace: OwnOrder) -> Scaling | None:
    """An extra call that multiplies a scalar. Its gradient is the factor, even when the loss is NaN."""
    slots = trace.slots
    rows = trace.rows[(slots.shape.map(lambda shape: shape in ((), (1,))) & slots.has_stats)[trace.rows]]
    values, gradient = slots.statistic("max")[rows], slots.gradient[rows]
    is_extra_output = (trace.extra & (slots.role == Role.OUTPUT))[rows]
    seeds = values[is_extra_output & gradient & (values != 1) & (values > 0) & (values < math.inf)].tolist()
    gradients = trace.rows[slots.gradient[trace.rows]]
    first_gradient = slots.call[gradients[0]] if len(gradients) else 0
    recent: list[float] = []
    forward = (column[~gradient].tolist() for column in (rows, values, is_extra_output))
    for row, value, may_be_product in zip(*forward, strict=True):
        if may_be_product and recent:
            if seeds:
                if not math.isfinite(value) or any(
                    _near(value, loss * seeds[0], _ROUNDED) for loss in recent
                ):
                    return Scaling(tidy(seeds[0], _PRINTED), row)
            elif slots.call[row] < first_gradient:
                for factor in (tidy(value / loss, _PRINTED) for loss in recent if loss):
                    if factor > 1 and is_power_of_two(factor):
                        return Scaling(factor, row)
        if value != 1:  # any constant is a multiple of 1
            recent = [*recent[1 - _RECENT_SCALARS :], value]
    return None


def extremes(slots: Slots, row: int) -> list[float]:
    """The minimum and the maximum; NaN without statistics."""
    return list(slots.stats[row, :2].tolist())


def proportion(scaled: list[float], plain: list[float], tolerance: float) -> float | None:
    """The positive factor between two tensors, if their extremes agree on one."""
    (scaled_low, scaled_high), (low, high) = scaled, plain
    if not (size := max(high, -low)) > 0:
        return None
    factor = max(scaled_high, -scaled_low) / size
    gap = max(abs(scaled_high - factor * high), abs(scaled_low - factor * low))
    return tidy(factor, tolerance) if 0 < factor < math.inf and gap <= tolerance * factor * size else None


def tidy(factor: float, tolerance: float) -> float:
    """Scales are nearly always powers of two, and otherwise round numbers."""
    if not 0 < factor < 2.0**127:
        return factor
    power = 2.0 ** round(math.log2(factor))
    return power if _near(factor, power, tolerance) else float(f"{factor:.5g}")


def is_power_of_two(factor: float) -> bool:
    return math.frexp(factor)[0] == 0.5


def _near(a: float, b: float, tolerance: float) -> bool:
    return math.isclose(a, b, rel_tol=tolerance)
