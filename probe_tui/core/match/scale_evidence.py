"""Reads the loss scale off one run's own trace.

The ratio to golden's gradients is no evidence: a gradient that is wrongly doubled has one too.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from probe_tui.parsers.model.slots import UNSCALES, Role, Slot

_PRINTED = 1e-4  # statistics have about seven digits, and 1 / scale is rounded
_ROUNDED = 2.0**-7  # a loss may be multiplied in bf16
_SAMPLED_GRADIENTS = 9
_RECENT_SCALARS = 8  # between a loss and its product lie a few casts and constants at most


class Entry(NamedTuple):
    record: Slot
    traits: int
    extra: bool  # its call is housekeeping, or the other run does not make it


class Scaling(NamedTuple):
    factor: float
    product: Slot | None = None  # the multiplied loss


def factor_taken_out(trace: list[Entry]) -> float | None:
    """What the unscaling call divided by, from the gradients that went in and came out."""
    scaled: dict[object, list[Slot]] = {}
    unscaled = []
    for record, traits, _ in trace:
        if record.gradient and (stats := record.stats) and not stats.nonfinite and stats.min < stats.max:
            if traits & UNSCALES and record.role == Role.OUTPUT:
                unscaled.append(record)
            elif not unscaled:
                scaled.setdefault(record.shape, []).append(record)
    sample = unscaled[:_SAMPLED_GRADIENTS]
    votes: Counter[float] = Counter()
    for after in sample:
        factors = (proportion(before, after, _PRINTED) for before in reversed(scaled.get(after.shape, ())))
        votes.update(islice(filter(None, factors), 1))
    return next((factor for factor, count in votes.items() if 2 * count > len(sample)), None)


def loss_multiplication(trace: list[Entry]) -> Scaling | None:
    """An extra call that multiplies a scalar. Its gradient is the factor, even when the loss is NaN."""
    scalars = list(_scalars(trace))
    seeds = (
        value
        for (record, _, extra), value in scalars
        if extra and record.gradient and record.role == Role.OUTPUT and value != 1 and 0 < value < math.inf
    )
    seed = next(seeds, None)
    first_gradient = next((entry.record.call for entry in trace if entry.record.gradient), 0)
    recent: list[float] = []
    for (record, _, extra), value in scalars:
        if record.gradient:
            continue
        if extra and record.role == Role.OUTPUT and recent:
            if seed is not None:
                if not math.isfinite(value) or any(_near(value, loss * seed, _ROUNDED) for loss in recent):
                    return Scaling(tidy(seed, _PRINTED), record)
            elif record.call < first_gradient:
                for factor in (tidy(value / loss, _PRINTED) for loss in recent if loss):
                    if factor > 1 and is_power_of_two(factor):
                        return Scaling(factor, record)
        if value != 1:  # any constant is a multiple of 1
            recent = [*recent[1 - _RECENT_SCALARS :], value]
    return None


def proportion(scaled: Slot, plain: Slot, tolerance: float) -> float | None:
    """The positive factor between two tensors, if their extremes agree on one."""
    a, b = scaled.stats, plain.stats
    if a is None or b is None or not (size := max(b.max, -b.min)) > 0:
        return None
    factor = max(a.max, -a.min) / size
    gap = max(abs(a.max - factor * b.max), abs(a.min - factor * b.min))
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


def _scalars(trace: list[Entry]) -> Iterator[tuple[Entry, float]]:
    for entry in trace:
        if entry.record.shape in ((), (1,)) and entry.record.stats is not None:
            yield entry, entry.record.stats.max
