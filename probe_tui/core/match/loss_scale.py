"""Finds the factor by which the test run's gradients are meant to exceed golden's."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.scale_evidence import (
    OwnOrder,
    Scaling,
    extremes,
    factor_taken_out,
    is_power_of_two,
    loss_multiplication,
    proportion,
)
from probe_tui.core.match.size_ratio import (
    SAMPLED_TENSORS,
    SMALLEST_UNSTATED_SCALE,
    computes_in_fp16,
    nearest_power_of_two,
    recorded_loss_scale,
    size_ratio,
)
from probe_tui.core.match.updates import is_update
from probe_tui.parsers.model.calls import HOUSEKEEPING, UNSCALES
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.dtypes import is_integer
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.notices import FirstLineNotice
from probe_tui.parsers.model.slots import Role, Slots

_GRADIENT_NAME = re.compile(r"(?<![a-z])grad(?:ient)?s?(?![a-z])", re.IGNORECASE)
_HINT_ROWS, _HINT_TOLERANCE = 5, 0.05


class LossScale(NamedTuple):
    by_row: Array  # what test / golden should be
    notices: list[str]


@dataclass
class _Side:
    """What holds for all steps that repeat one. The figures in its trace are those of the first."""

    trace: OwnOrder
    first_unscaling: int | None
    has_extra_calls: bool

    @cached_property
    def carriers(self) -> Array:
        return _are_scaled(self.trace.slots, self.first_unscaling)


def find_loss_scale(pairing: Pairing, given: float | None) -> LossScale:
    pairs, ones = pairing.pairs, np.ones(len(pairing.pairs))
    if is_update(pairing.golden_block) or is_update(pairing.test_block):
        return LossScale(ones, [])  # by now the scale must be gone
    golden_side, test_side = pairing.of_outline(_find_sides)
    golden_end, test_end = golden_side.first_unscaling, test_side.first_unscaling
    if not (pairs.test >= 0).any():
        # In one run, the scale is what its gradients would be multiplied by, unless it has one of its own.
        if given is not None and golden_end is None and (carriers := golden_side.carriers).any():
            return LossScale(np.where(carriers, given, 1.0), [f"loss scale {given:.10g}, as given"])
        return LossScale(ones, [])
    test, golden = _detect(test_side, pairing.test), _detect(golden_side, pairing.golden)
    if test is None and (recorded := recorded_loss_scale(pairing.test_block)):
        test = Scaling(recorded)
    if golden is None and (recorded := recorded_loss_scale(pairing.golden_block)):
        golden = Scaling(recorded)
    if given is not None:
        test = Scaling(given, test.product if test else None)
    if test is None and golden is None:
        is_unseen = test_end is None and golden_end is None
        return (_assumed(pairing) if is_unseen else None) or LossScale(ones, _hint(pairing))
    # Two runs that both unscale, one of them by an unknown factor, are best taken to agree.
    if (test is None and test_end is not None) or (golden is None and golden_end is not None):
        return LossScale(ones, [])
    carriers = (test_side if test else golden_side).carriers.copy()
    if test and test.product is not None:
        carriers[test.product] = True
    notices = []
    if test and carriers.any():
        notices.append(f"loss scale {test.factor:.10g}, {'as given' if given else 'detected'}")
    if golden and carriers.any():
        notices.append(f"golden's loss scale {golden.factor:.10g}, detected")
    scale = (test.factor if test else 1.0) / (golden.factor if golden else 1.0)
    return LossScale(np.where(carriers & ~_are_seeds(pairing), scale, 1.0), notices)


def _find_sides(pairing: Pairing) -> tuple[_Side, _Side]:
    pairs, calls = pairing.pairs, pairing.calls
    golden_traits = take(pairing.golden_block.calls.traits, calls.golden, 0)
    test_traits = take(pairing.test_block.calls.traits, calls.test, 0)
    is_extra = (calls.golden < 0) | (calls.test < 0) | (test_traits & HOUSEKEEPING > 0)
    golden = _own_order(pairing, pairing.golden, pairs.golden, golden_traits, is_extra)
    test = _own_order(pairing, pairing.test, pairs.test, test_traits, is_extra)
    return (
        _Side(golden, _first_unscaling(golden), bool((golden_traits & HOUSEKEEPING).any())),
        _Side(test, _first_unscaling(test), bool((is_extra & (calls.test >= 0)).any())),
    )


def _own_order(pairing: Pairing, slots: Slots, indices: Array, traits: Array, is_extra: Array) -> OwnOrder:
    """The rows may be in the other side's order."""
    call = pairing.pairs.call
    rows = np.flatnonzero((indices >= 0) & (call >= 0))
    rows = rows[np.argsort(slots.call[rows], kind="stable")]
    return OwnOrder(rows, slots, take(traits & UNSCALES > 0, call, False), take(is_extra, call, False))


def _first_unscaling(trace: OwnOrder) -> int | None:
    """That call, by its side's own numbering."""
    rows = trace.rows[trace.unscales[trace.rows]]
    return int(trace.slots.call[rows[0]]) if len(rows) else None


def _detect(side: _Side, slots: Slots) -> Scaling | None:
    trace, unscales = side.trace._replace(slots=slots), side.first_unscaling is not None
    if not (unscales or side.has_extra_calls):
        return None
    multiplied = loss_multiplication(trace)
    if not unscales:
        return multiplied if multiplied and multiplied.factor >= SMALLEST_UNSTATED_SCALE else None
    # What is taken out prevails: a loss multiplied by more than that gives wrong gradients.
    if (factor := factor_taken_out(trace)) is not None:
        return Scaling(factor, multiplied.product if multiplied else None)
    return multiplied


def _are_scaled(slots: Slots, unscaling_call: int | None) -> Array:
    scaled: Array = slots.gradient.copy()
    if unscaling_call is not None:
        scaled &= (slots.call < unscaling_call) | (slots.call == unscaling_call) & (slots.role != Role.OUTPUT)
    # Plain files say what is a gradient by their names alone.
    for row in np.flatnonzero((slots.call < 0) & slots.name.is_set).tolist():
        scaled[row] |= _GRADIENT_NAME.search(slots.name[row]) is not None
    return scaled & ~slots.scalar.is_set & ~slots.dtype.map(is_integer)


def _are_seeds(pairing: Pairing) -> Array:
    """The 1 that goes into the backward pass, before any scale."""
    seeds = pairing.test.shape.map(lambda shape: shape == ())
    for slots in (pairing.golden, pairing.test) if seeds.any() else ():
        seeds &= (slots.role == Role.INPUT) & (slots.statistic("max") == 1)
    return seeds


def _assumed(pairing: Pairing) -> LossScale | None:
    """An fp16 run nearly always scales its loss, and no other cause gives such a large power of two."""
    in_fp16 = [computes_in_fp16(block) for block in (pairing.golden_block, pairing.test_block)]
    if not any(in_fp16):
        return None
    carriers = _are_scaled(pairing.test, None) & ~_are_seeds(pairing)
    rows = np.flatnonzero(carriers & (pairing.pairs.golden >= 0))
    rows = rows[:: len(rows) // SAMPLED_TENSORS + 1].tolist()
    factor = nearest_power_of_two(size_ratio((pairing.golden[row], pairing.test[row]) for row in rows))
    if factor is None or max(factor, 1 / factor) < SMALLEST_UNSTATED_SCALE or not in_fp16[factor > 1]:
        return None
    whose = "loss scale" if factor > 1 else "golden's loss scale"
    notice = FirstLineNotice(f"{whose} {max(factor, 1 / factor):.10g} assumed from the size of the gradients")
    return LossScale(np.where(carriers, factor, 1.0), [notice])


def _hint(pairing: Pairing) -> list[str]:
    """The rows still fail, but the user learns the way out."""
    golden, test = pairing.golden, pairing.test
    rows = np.flatnonzero((pairing.pairs.golden >= 0) & test.gradient & test.has_stats)[:_HINT_ROWS].tolist()
    factors = {proportion(extremes(test, row), extremes(golden, row), _HINT_TOLERANCE) for row in rows}
    factor = factors.pop() if len(factors) == 1 else None
    if factor is None or factor <= 1 or not is_power_of_two(factor):
        return []
    return [
        f"gradients are {factor:.10g} times golden's, but the dump shows no loss scaling; "
        f"if that is meant, give --loss-scale {factor:.10g}"
    ]
