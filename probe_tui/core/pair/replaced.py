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

import numpy as np

from probe_tui.core.measure.sums import widen
from probe_tui.core.pair.pairs import Pair, Pairing
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.lazy import Array
from probe_tui.parsers.records import HOUSEKEEPING, Call, Record, Role

_SAME_INPUT = 0.05  # the relative error that 16 bits explain
_SAMPLE_ELEMENTS = 1 << 12
_CANDIDATES = 64  # tried for one result, so that a long stretch takes linear time
_HUGE = 1e30


@dataclass(eq=False)
class _Result:
    """The first output of a call that only one trace makes."""

    row: Pair
    record: Record
    call: Call
    origin: Record | None  # the tensor that its chain of unpaired calls began with
    stretch: int  # the number of paired calls before it
    is_used: bool = False

    @cached_property
    def sample(self) -> Array | None:
        """The origin's first elements."""
        if self.origin is None or self.origin.array is None:
            return None
        with unless_unreadable():
            array = self.origin.array.resolve()
            is_numeric = array.size and array.dtype.kind not in "USO"
            return np.real(widen(next(array.chunks(_SAMPLE_ELEMENTS)))) if is_numeric else None
        return None


def pair_replaced_calls(pairing: Pairing, has_inputs: bool) -> None:
    """`has_inputs` says whether the dumps record inputs. If not, each call follows from the one before."""
    lone = [call for call in pairing.calls if call.golden is None or call.test is None]
    if not (any(_is_work(call.golden) for call in lone) and any(_is_work(call.test) for call in lone)):
        return
    rows: defaultdict[int, list[Pair]] = defaultdict(list)
    for pair in pairing.pairs:
        rows[pair.call].append(pair)
    golden, test = (_unused_results(pairing, rows, side) for side in ("golden", "test"))
    last = len(pairing.calls) - len(lone)
    matches = []
    for stretch in golden.keys() & test.keys():
        if has_inputs:
            matches += _match(golden[stretch], test[stretch], ends_trace=stretch == last)
        elif stretch == last:
            ours, theirs = golden[stretch][-1], test[stretch][-1]
            matches += [(ours, theirs)] * (ours.record.shape == theirs.record.shape)
    for ours, theirs in matches:
        ours.row.test, ours.row.excused, theirs.row.test = theirs.record, False, None
        ours.row.note = f"golden calls {ours.call.op} here, and the test {theirs.call.op}"
        pairing.calls[ours.row.call].test = theirs.call
    pairing.pairs = [pair for pair in pairing.pairs if pair.golden or pair.test]


def _is_work(call: Call | None) -> bool:
    return call is not None and call.forward < 0 and not call.traits & HOUSEKEEPING


def _identity(record: Record) -> Hashable:
    """What a tensor keeps from one call's output to the next call's input."""
    return record.stats[:4] if record.stats else record.checksum or id(record.array or record)


def _unused_results(pairing: Pairing, rows: dict[int, list[Pair]], side: str) -> dict[int, list[_Result]]:
    """By stretch. A backward call uses the result of its forward call."""
    differentiated = {call.forward for call in pairing.calls}
    results: list[_Result] = []
    made: dict[Hashable, _Result] = {}
    stretch = 0
    for place, calls in enumerate(pairing.calls):
        is_paired = calls.golden is not None and calls.test is not None
        stretch += is_paired
        if (call := getattr(calls, side)) is None or (is_paired and not made):
            continue
        tensors = [(row, r) for row in rows[place] if (r := getattr(row, side)) and r.shape is not None]
        inputs = [record for _, record in tensors if is_paired or record.role == Role.INPUT]
        outputs = [(row, record) for row, record in tensors if record.role == Role.OUTPUT]
        makers = [made.get(_identity(record)) for record in inputs]
        if is_paired or (_is_work(call) and outputs):
            for maker in filter(None, makers):
                maker.is_used = True
        if is_paired or not outputs:
            continue
        result = makers[0] if makers else None  # which a cast hands on
        if _is_work(call):
            row, record = outputs[0]
            origin = result.origin if result else inputs[0] if inputs else None
            result = _Result(row, record, call, origin, stretch, place in differentiated)
            if row.excused and not (record.excuse or record.gradient or record.problem):
                results.append(result)
        if result is not None:
            made.update({_identity(record): result for _, record in outputs})
    unused = defaultdict(list)
    for result in results:
        if not result.is_used:
            unused[result.stretch].append(result)
    return unused


def _match(golden: list[_Result], test: list[_Result], ends_trace: bool) -> list[tuple[_Result, _Result]]:
    """Results of two shapes pair only at the end: elsewhere, a view that is not recorded may follow."""
    matches, left_over = [], []
    waiting = defaultdict(list)
    for result in test:
        waiting[result.origin and result.origin.shape, result.record.shape].append(result)
    for ours in golden:
        candidates = waiting[ours.origin and ours.origin.shape, ours.record.shape]
        if (theirs := _with_same_input(ours, candidates)) is None:
            left_over.append(ours)
        else:
            candidates.remove(theirs)
            matches.append((ours, theirs))
    others = [result for results in waiting.values() for result in results]
    if ends_trace and len(left_over) == 1 == len(others) and _with_same_input(left_over[0], others):
        matches.append((left_over[0], others[0]))
    return matches


def _with_same_input(ours: _Result, candidates: list[_Result]) -> _Result | None:
    errors = [_input_error(ours, theirs) for theirs in candidates[:_CANDIDATES]]
    return candidates[int(np.argmin(errors))] if min(errors, default=math.inf) <= _SAME_INPUT else None


def _input_error(ours: _Result, theirs: _Result) -> float:
    first, second = ours.origin, theirs.origin
    if first is None or second is None or first.shape != second.shape:
        return math.inf
    golden: Array | None
    test: Array | None
    if first.stats and second.stats:
        golden, test = np.array(first.stats[:4]), np.array(second.stats[:4])
    else:
        golden, test = ours.sample, theirs.sample
    if golden is None or test is None or len(golden) != len(test):
        return math.inf
    golden, test = (np.nan_to_num(figures).clip(-_HUGE, _HUGE) for figures in (golden, test))
    gap = float(np.linalg.norm(test - golden))
    return gap / max(float(np.linalg.norm(golden)), 1 / _HUGE)
