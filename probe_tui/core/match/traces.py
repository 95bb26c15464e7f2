"""Lays two aligned traces out as rows, and decides which unpaired rows healthy runs can have."""

from itertools import repeat
from operator import attrgetter

from probe_tui.core.match.alignment import Trace, pair_calls
from probe_tui.core.match.by_name import pair_records
from probe_tui.core.match.pairing import CallPair, Pair, Pairing
from probe_tui.core.match.replaced import pair_replaced_calls
from probe_tui.parsers.model.slots import (
    BORROWED_OUTPUTS,
    HOUSEKEEPING,
    MODULE,
    PARAMETER_GRADIENTS,
    SAVED,
    UPDATES,
    Block,
    Call,
    Role,
    Slot,
)

_KEY = attrgetter("key")
FEW_CALLS = 3  # a port often ends a step with a logging or reduction call that golden lacks


def pair_traces(golden_block: Block, test_block: Block, pairing: Pairing) -> None:
    golden, test = Trace(golden_block), Trace(test_block)
    partner = pair_calls(golden, test)
    if _may_be_shuffled(test):  # only the test's own order has its faults before their effects
        reverse = {j: i for i, j in partner.items()}
        merged = [(i, j) for j, i in _merge(reverse, len(test.calls), len(golden.calls))]
    else:
        merged = _merge(partner, len(golden.calls), len(test.calls))
    golden_place = {i: place for place, (i, _) in enumerate(merged) if i >= 0}
    test_place = {j: place for place, (_, j) in enumerate(merged) if j >= 0}
    golden_faults = _faulty_absences(golden, set(partner), test, set(partner.values()), "test", 0)
    test_faults = _faulty_absences(test, set(partner.values()), golden, set(partner), "golden", FEW_CALLS)
    shared_roles = {r.role for r in golden_block.records} & {r.role for r in test_block.records}

    for place, (i, j) in enumerate(merged):
        call, places = (golden.calls[i], golden_place) if i >= 0 else (test.calls[j], test_place)
        calls = CallPair(golden.calls[i] if i >= 0 else None, test.calls[j] if j >= 0 else None)
        calls.parent, calls.forward = places.get(call.parent, -1), places.get(call.forward, -1)
        pairing.calls.append(calls)
        if i < 0:
            fault = test_faults.get(j, "")
            pairing.pairs += [Pair(None, record, place, not fault, fault) for record in test.records[j]]
        elif j < 0:
            fault = golden_faults.get(i, "")
            pairing.pairs += [Pair(record, None, place, not fault, fault) for record in golden.records[i]]
        else:
            slots = _pair_slots(golden.records[i], test.records[j], place, shared_roles, call)
            if (call.traits ^ test.calls[j].traits) & BORROWED_OUTPUTS:
                _excuse_outputs(slots)
            pairing.pairs += slots
    pair_replaced_calls(pairing, has_inputs=Role.INPUT in shared_roles)
    pairing.pairs += pair_records(golden.loose, test.loose)


def lay_out_alone(block: Block, is_golden: bool, pairing: Pairing) -> None:
    """The rows of a block that has no counterpart."""
    for call in block.calls:
        golden, test = (call, None) if is_golden else (None, call)
        pairing.calls.append(CallPair(golden, test, call.parent, call.forward))
    pairing.pairs += [Pair(r, None, r.call) if is_golden else Pair(None, r, r.call) for r in block.records]


def _may_be_shuffled(trace: Trace) -> bool:
    """Ops that all pair by key come from a graph, which threads can run in any valid order."""
    return all(call.key and not call.traits & MODULE for call in trace.calls)


def _merge(partner: dict[int, int], golden_count: int, test_count: int) -> list[tuple[int, int]]:
    """Golden's order, with each call that only the test makes placed before the paired one it precedes."""
    taken = set(partner.values())
    before: dict[int, list[tuple[int, int]]] = {}
    run: list[tuple[int, int]] = []
    for j in range(test_count):
        if j not in taken:
            run.append((-1, j))
        elif run:
            before[j], run = run, []
    merged: list[tuple[int, int]] = []
    for i in range(golden_count):
        j = partner.get(i, -1)
        merged += before.get(j, ())
        merged.append((i, j))
    return merged + run


def _pair_slots(
    golden: list[Slot], test: list[Slot], place: int, shared_roles: set[Role], call: Call
) -> list[Pair]:
    if list(map(_KEY, golden)) == list(map(_KEY, test)):
        return list(map(Pair, golden, test, repeat(place)))
    pairs = pair_records(golden, test)
    for pair in pairs:
        pair.call = place
        if (pair.golden is None or pair.test is None) and (record := pair.golden or pair.test):
            # An input can be passed in several ways, and autograd decides which gradients to compute.
            optional = record.role < Role.PARAMETER or (record.shape is None and not call.traits & SAVED)
            optional |= record.gradient and not call.traits & PARAMETER_GRADIENTS
            pair.excused = optional or record.role not in shared_roles
    return sorted(pairs, key=lambda pair: any(r and r.role == Role.OUTPUT for r in (pair.golden, pair.test)))


def _excuse_outputs(pairs: list[Pair]) -> None:
    for pair in pairs:
        if (record := pair.golden or pair.test) and record.role == Role.OUTPUT:
            pair.excused = True
            pair.note = "on one side this cast changed nothing, so the dump repeats its neighbour's gradient"


def _faulty_absences(
    own: Trace, paired: set[int], other: Trace, other_paired: set[int], other_name: str, allowed_tail: int
) -> dict[int, str]:
    """The unpaired calls of `own` that fail, each with the reason."""
    if len(paired) == len(own.calls):
        return {}
    work = [i for i, call in enumerate(own.calls) if not call.traits & HOUSEKEEPING]
    unpaired = [i for i in work if i not in paired]
    if 2 * len(unpaired) > len(work):
        return dict.fromkeys(unpaired, f"most calls have no partner in the {other_name} trace")
    faults = {}
    if any(call.traits & PARAMETER_GRADIENTS for call in other.calls):
        gradients = (i for i in unpaired if own.calls[i].traits & PARAMETER_GRADIENTS)
        lost = (i for i in gradients if own.calls[i].forward in paired)
        faults = dict.fromkeys(lost, f"the {other_name} run has no gradient for this parameter")
    expected = [i for i in work if own.calls[i].forward in paired]
    backward = [i for i in expected if not own.calls[i].traits & PARAMETER_GRADIENTS]
    skipped = [i for i in backward if i not in paired]
    if len(skipped) > FEW_CALLS and 2 * len(skipped) > len(backward):
        faults |= dict.fromkeys(skipped, f"the {other_name} trace lacks most of the backward pass")
    faults |= dict.fromkeys(_lone_updates(own, paired), f"the {other_name} run skips this update of a weight")
    tail = _tail(own, paired)
    # Traces may end in different ways, but a last call of its own does not excuse a trace that broke off.
    other_ending = len(_tail(other, other_paired))
    if len(tail) > (other_ending + FEW_CALLS if other_ending else allowed_tail):
        faults |= dict.fromkeys(tail, f"the {other_name} trace stops before this call")
    return faults


def _lone_updates(trace: Trace, paired: set[int]) -> list[int]:
    """Those that the other run's optimizer makes for other weights, but not for this one."""
    calls = trace.calls
    updates = [i for i, call in enumerate(calls) if call.traits & UPDATES and call.forward < 0]
    if paired.issuperset(updates):
        return []
    last_backward = next((i for i in reversed(range(len(calls))) if calls[i].forward >= 0), len(calls))
    updates = [i for i in updates if i > last_backward or calls[i].key]
    made_by_both = {(calls[i].signature, calls[i].code) for i in updates if i in paired}
    return [i for i in updates if i not in paired and (calls[i].signature, calls[i].code) in made_by_both]


def _tail(trace: Trace, paired: set[int]) -> list[int]:
    """The calls after the last paired one, less housekeeping and the backward calls of unpaired ones."""
    after = range(max(paired, default=-1) + 1, len(trace.calls))
    return [
        i
        for i in after
        if not (call := trace.calls[i]).traits & HOUSEKEEPING
        and (call.forward < 0 or call.forward in paired or call.forward in after)
    ]
