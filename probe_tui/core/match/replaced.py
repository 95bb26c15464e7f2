"""Pairs the results of different ops on one input, where no later call would show that they differ.

Golden ends with `softmax(x)` and the test with `sigmoid(x)`. Neither call has a partner, yet the two
results are what the runs computed. Only the last result of a chain counts, so `matmul` and `add` may
stand for `linear`.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.pairing import Pair, Pairing
from probe_tui.core.measure.sums import widen
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import HOUSEKEEPING, Call, Role, Slot

_ALIKE = 0.05  # the relative error that 16 bits explain
_SAMPLE_ELEMENTS = 1 << 12
_MAX_CANDIDATES = 128  # each is tried against each
_MAX_ORIGINS = 8
_HUGE = 1e30


@dataclass(eq=False)
class _Tensor:
    record: Slot
    row: Pair

    @cached_property
    def sample(self) -> Array | None:
        """Its first elements."""
        with unless_unreadable():
            array = None if self.record.array is None else self.record.array.resolve()
            if array is not None and array.size and array.dtype.kind not in "USO":
                return np.real(widen(next(array.chunks(_SAMPLE_ELEMENTS))))
        return None


@dataclass(eq=False)
class _LoneCall:
    """One that only one trace makes."""

    call: Call
    origins: list[_Tensor]  # the tensors from outside that went into its chain of such calls
    outputs: list[_Tensor]
    stretch: int  # the number of paired calls before it
    is_used: bool


class _Match(NamedTuple):
    ours: _LoneCall
    golden: _Tensor
    theirs: _LoneCall
    test: _Tensor


def pair_replaced_calls(pairing: Pairing, has_inputs: bool) -> None:
    """`has_inputs` says whether the dumps record inputs. If not, each call follows from the one before."""
    lone = [call for call in pairing.calls if call.golden is None or call.test is None]
    if not (any(_is_work(call.golden) for call in lone) and any(_is_work(call.test) for call in lone)):
        return
    rows: defaultdict[int, list[Pair]] = defaultdict(list)
    for pair in pairing.pairs:
        rows[pair.call].append(pair)
    last = len(pairing.calls) - len(lone)
    golden, test = (_unused_calls(pairing, rows, side, last) for side in ("golden", "test"))
    matches: list[_Match] = []
    for stretch in golden.keys() & test.keys():
        if has_inputs:
            matches += _match(golden[stretch], test[stretch], ends_trace=stretch == last)
        elif stretch == last:
            matches += _of_one_shape(golden[stretch][-1], test[stretch][-1:])[:1]
    for ours, kept, theirs, moved in matches:
        kept.row.test, kept.row.excused, moved.row.test = moved.record, False, None
        kept.row.note = f"golden calls {ours.call.op} here, and the test {theirs.call.op}"
        pairing.calls[kept.row.call].test = theirs.call
    pairing.pairs = [pair for pair in pairing.pairs if pair.golden or pair.test]


def _is_work(call: Call | None) -> bool:
    return call is not None and call.forward < 0 and not call.traits & HOUSEKEEPING


def _identity(record: Slot) -> Hashable:
    """What a tensor keeps from one call's output to the next call's input."""
    return record.stats[:4] if record.stats else record.checksum or id(record.array or record)


def _is_result(output: _Tensor, ends_trace: bool) -> bool:
    """A lone truth value is a check. A lone number on the way is logged. People add both to one side."""
    record = output.record
    if (
        record.shape is not None
        and math.prod(record.shape) == 1
        and (record.dtype == "bool" or not ends_trace)
    ):
        return False
    return output.row.excused and not (record.excuse or record.gradient or record.problem)


def _unused_calls(
    pairing: Pairing, rows: dict[int, list[Pair]], side: str, last: int
) -> dict[int, list[_LoneCall]]:
    """By stretch. A backward call uses the result of its forward call."""
    differentiated = {call.forward for call in pairing.calls}
    found: list[_LoneCall] = []
    made: dict[Hashable, _LoneCall] = {}
    stretch = 0
    for place, calls in enumerate(pairing.calls):
        is_paired = calls.golden is not None and calls.test is not None
        stretch += is_paired
        if (call := getattr(calls, side)) is None or (is_paired and not made):
            continue
        tensors = [
            _Tensor(r, row) for row in rows[place] if (r := getattr(row, side)) and r.shape is not None
        ]
        inputs = [tensor for tensor in tensors if is_paired or tensor.record.role == Role.INPUT]
        outputs = [] if is_paired else [tensor for tensor in tensors if tensor.record.role == Role.OUTPUT]
        makers = [made.get(_identity(tensor.record)) for tensor in inputs]
        maker = makers[0] if makers else None  # which a cast hands on
        if is_paired or (outputs and _is_work(call)):
            for used in filter(None, makers):
                used.is_used = True
        if outputs and _is_work(call):
            chains = (m.origins if m else [tensor] for m, tensor in zip(makers, inputs, strict=True))
            origins = {_identity(tensor.record): tensor for chain in chains for tensor in chain}
            results = [output for output in outputs if _is_result(output, stretch == last)]
            maker = _LoneCall(
                call, [*origins.values()][:_MAX_ORIGINS], results, stretch, place in differentiated
            )
            found.append(maker)
        if maker is not None:
            made.update({_identity(output.record): maker for output in outputs})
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
        if golden.record.shape == test.record.shape
    ]


def _have_same_input(ours: _LoneCall, theirs: _LoneCall) -> bool:
    """One chain may take more than the other, such as a weight that the other holds inside."""
    few, many = sorted((ours.origins, theirs.origins), key=len)
    return bool(few) and all(any(_error(one, other) <= _ALIKE for other in many) for one in few)


def _error(first: _Tensor, second: _Tensor) -> float:
    """A rough relative error, from statistics or samples."""
    ours: Array | None
    theirs: Array | None
    if first.record.shape != second.record.shape:
        return math.inf
    if first.record.stats and second.record.stats:
        ours, theirs = np.array(first.record.stats[:4]), np.array(second.record.stats[:4])
    else:
        ours, theirs = first.sample, second.sample
    if ours is None or theirs is None or len(ours) != len(theirs):
        return math.inf
    ours, theirs = (np.nan_to_num(figures).clip(-_HUGE, _HUGE) for figures in (ours, theirs))
    return float(np.linalg.norm(theirs - ours)) / max(float(np.linalg.norm(ours)), 1 / _HUGE)
