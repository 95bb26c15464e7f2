"""Pairs the results of different ops on one input, where no later call would show that they differ.

Golden ends with `softmax(x)` and the test with `sigmoid(x)`. Neither call has a partner, yet the two
results are what the runs computed. Only the last result of a chain counts, so `matmul` and `add` may
stand for `linear`.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.pairing import Pairing
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.calls import HOUSEKEEPING, Calls
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import Array, Shape
from probe_tui.parsers.model.slots import Role, Slots

_ALIKE = 0.05  # the relative error that 16 bits explain
_SAMPLE_ELEMENTS = 1 << 12
_MAX_CANDIDATES = 128  # each is tried against each
_MAX_ORIGINS = 8
_HUGE = 1e30


@dataclass(eq=False)
class _Tensor:
    slots: Slots
    row: int

    @cached_property
    def shape(self) -> Shape | None:
        return self.slots.shape[self.row]

    @cached_property
    def sample(self) -> Array | None:
        """Its first elements."""
        with unless_unreadable():
            array = None if (ref := self.slots.array[self.row]) is None else ref.resolve()
            if array is not None and array.size and array.dtype.kind not in "USO":
                return np.real(widen(next(array.chunks(_SAMPLE_ELEMENTS))))
        return None


@dataclass(eq=False)
class _LoneCall:
    """One that only one trace makes."""

    place: int  # among the pairing's calls
    origins: list[_Tensor]  # the tensors from outside that went into its chain of such calls
    outputs: list[_Tensor]
    stretch: int  # the number of paired calls before it
    is_used: bool


class _Match(NamedTuple):
    ours: _LoneCall
    golden: _Tensor
    theirs: _LoneCall
    test: _Tensor


def pair_replaced_calls(pairing: Pairing, has_inputs: bool) -> Pairing:
    """`has_inputs` says whether the dumps record inputs. If not, each call follows from the one before."""
    is_paired = (pairing.calls.golden >= 0) & (pairing.calls.test >= 0)
    if is_paired.all():
        return pairing
    golden_work = _is_lone_work(pairing.golden_calls, (pairing.calls.golden >= 0) & ~is_paired)
    test_work = _is_lone_work(pairing.test_calls, (pairing.calls.test >= 0) & ~is_paired)
    last = int(is_paired.sum())
    if not has_inputs:  # only the calls that end the traces can then be told to belong together
        is_at_end = np.cumsum(is_paired) == last
        golden_work, test_work = golden_work & is_at_end, test_work & is_at_end
    if not (golden_work.any() and test_work.any()):
        return pairing
    golden = _unused_calls(pairing, pairing.golden, golden_work, is_paired)
    test = _unused_calls(pairing, pairing.test, test_work, is_paired)
    matches: list[_Match] = []
    for stretch in golden.keys() & test.keys():
        if has_inputs:
            matches += _match(golden[stretch], test[stretch], ends_trace=stretch == last)
        else:
            matches += _of_one_shape(golden[stretch][-1], test[stretch][-1:])[:1]
    pairs, test_calls = pairing.pairs.copy(), pairing.calls.test.copy()
    for ours, kept, theirs, moved in matches:
        pairs.test[kept.row], pairs.test[moved.row] = pairing.pairs.test[moved.row], -1
        pairs.excused[kept.row], pairs.other_op[kept.row] = False, True
        ops = pairing.golden_calls.op[ours.place], pairing.test_calls.op[theirs.place]
        pairs.note[kept.row] = "golden calls {} here, and the test {}".format(*ops)
        test_calls[ours.place] = pairing.calls.test[theirs.place]
    return replace(pairing, pairs=pairs.without_empty(), calls=pairing.calls._replace(test=test_calls))


def _is_lone_work(calls: Calls, is_lone: Array) -> Array:
    work: Array = is_lone & (calls.forward < 0) & ~calls.have(HOUSEKEEPING)
    return work


def _identities(slots: Slots) -> Array:
    """What a tensor keeps from one call's output to the next call's input."""
    has_figures = ~np.isnan(slots.statistic("min"))  # all tensors with a NaN have the same figures
    numbered = np.where(slots.tensor >= 0, slots.tensor, -1 - np.arange(len(slots)))
    unlike_figures = np.where(has_figures | slots.checksum.is_set, 0, numbered)
    checksum = np.where(has_figures, 0, slots.checksum.converted(str).codes)
    return digest(slice(None), *slots.stats[:, :4].T, checksum, unlike_figures)


def _are_results(pairing: Pairing, slots: Slots, ends_trace: Array) -> Array:
    """A lone truth value is a check. A lone number on the way is logged. People add both to one side."""
    is_one_value = slots.shape.map(lambda shape: shape is not None and math.prod(shape) == 1)
    is_aside = is_one_value & (slots.dtype.map("bool".__eq__) | ~ends_trace)
    results: Array = (
        ~is_aside & pairing.pairs.excused & ~(slots.excuse.is_set | slots.gradient | slots.problem.is_set)
    )
    return results


def _unused_calls(
    pairing: Pairing, slots: Slots, is_work: Array, is_paired: Array
) -> dict[int, list[_LoneCall]]:
    """Those of one side, by stretch. A backward call uses the result of its forward call."""
    call, stretches = pairing.pairs.call, np.cumsum(is_paired)
    is_result = _are_results(pairing, slots, stretches[call] == stretches[-1]).tolist()
    identity = _identities(slots)
    is_input = slots.shape.is_set & (is_paired[call] | (slots.role == Role.INPUT))
    is_output = slots.shape.is_set & ~is_paired[call] & (slots.role == Role.OUTPUT)
    # A paired call matters only if it uses what a lone one made.
    is_input &= ~is_paired[call] | np.isin(identity, identity[is_output])
    identities, differentiated = identity.tolist(), set(pairing.calls.forward.tolist())
    rows_of: dict[int, tuple[list[int], list[int]]] = {}
    chosen = np.flatnonzero(is_input | is_output)
    for row, place, output in zip(
        *(c.tolist() for c in (chosen, call[chosen], is_output[chosen])), strict=True
    ):
        rows_of.setdefault(place, ([], []))[output].append(row)
    found: list[_LoneCall] = []
    made: dict[int, _LoneCall] = {}
    for place, (inputs, outputs) in rows_of.items():
        makers = [made.get(identities[row]) for row in inputs]
        maker = makers[0] if makers else None  # which a cast hands on
        works = bool(outputs and is_work[place])
        if works or is_paired[place]:
            for used in filter(None, makers):
                used.is_used = True
        if works:
            chains = (
                m.origins if m else [_Tensor(slots, row)] for m, row in zip(makers, inputs, strict=True)
            )
            origins = [*{identities[tensor.row]: tensor for chain in chains for tensor in chain}.values()]
            results = [_Tensor(slots, row) for row in outputs if is_result[row]]
            maker = _LoneCall(
                place, origins[:_MAX_ORIGINS], results, int(stretches[place]), place in differentiated
            )
            found.append(maker)
        if maker is not None:
            made.update({identities[row]: maker for row in outputs})
    unused = defaultdict(list)
    for lone in found:
        if lone.outputs and not lone.is_used:
            unused[lone.stretch].append(lone)
    return unused


def _match(golden: list[_LoneCall], test: list[_LoneCall], ends_trace: bool) -> list[_Match]:
    """Outputs that agree go first: `max` may stand for `argmax`, though its first output is another."""
    if len(golden) * len(test) > _MAX_CANDIDATES**2:  # then the traces have little in common anyway
        golden, test = golden[-_MAX_CANDIDATES:], test[-_MAX_CANDIDATES:]
    partners = {ours: [theirs for theirs in test if _have_same_input(ours, theirs)] for ours in golden}
    possible = [match for ours in golden for match in _of_one_shape(ours, partners[ours])]
    matches: list[_Match] = []
    paired: set[_Tensor | _LoneCall] = set()
    for error, match in sorted(((_error(m.golden, m.test), m) for m in possible), key=itemgetter(0)):
        # A call that has one right output may have more, which the other trace does not ask for.
        if paired.isdisjoint((match.golden, match.test) if error <= _ALIKE else match):
            matches.append(match)
            paired.update(match)
    # Two shapes pair only at the end. Elsewhere, a view that is not recorded may follow.
    left, right = ([call for call in calls if call not in paired] for calls in (golden, test))
    if ends_trace and len(left) == 1 == len(right) and right[0] in partners[left[0]]:
        matches.append(_Match(left[0], left[0].outputs[0], right[0], right[0].outputs[0]))
    return matches


def _of_one_shape(ours: _LoneCall, others: list[_LoneCall]) -> list[_Match]:
    return [
        _Match(ours, golden, theirs, test)
        for theirs in others
        if len(ours.outputs) * len(theirs.outputs) <= _MAX_CANDIDATES**2
        for golden in ours.outputs
        for test in theirs.outputs
        if golden.shape == test.shape
    ]


def _have_same_input(ours: _LoneCall, theirs: _LoneCall) -> bool:
    """One chain may take more than the other, such as a weight that the other holds inside."""
    few, many = sorted((ours.origins, theirs.origins), key=len)
    return bool(few) and all(any(_error(one, other) <= _ALIKE for other in many) for one in few)


def _error(first: _Tensor, second: _Tensor) -> float:
    """A rough relative error, from statistics or samples."""
    ours: Array | None
    theirs: Array | None
    if first.shape != second.shape:
        return math.inf
    if first.slots.has_stats[first.row] and second.slots.has_stats[second.row]:
        ours, theirs = first.slots.stats[first.row, :4], second.slots.stats[second.row, :4]
    else:
        ours, theirs = first.sample, second.sample
    if ours is None or theirs is None or len(ours) != len(theirs):
        return math.inf
    ours, theirs = (np.nan_to_num(figures).clip(-_HUGE, _HUGE) for figures in (ours, theirs))
    return float(np.linalg.norm(theirs - ours)) / max(float(np.linalg.norm(ours)), 1 / _HUGE)
