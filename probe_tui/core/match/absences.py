"""Decides which calls a healthy run cannot lack."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.model.calls import HOUSEKEEPING, PARAMETER_GRADIENTS, UPDATES, Calls
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array

FEW_CALLS = 3  # a port often ends a step with a logging or reduction call that golden lacks


class Aligned(NamedTuple):
    """One trace's calls, and what the other trace has for each."""

    calls: Calls
    partner: Array  # or -1
    unseen: Array  # the other run would have made it inside compiled code


def faulty_absences(trace: Aligned, other: Aligned, other_name: str, allowed_tail: int) -> Array:
    """For each of one trace's calls, why it fails for want of a partner; empty if it does not."""
    own, paired = trace.calls, trace.partner >= 0
    faults = np.full(len(own), "", object)
    if paired.all():
        return faults
    work = ~own.have(HOUSEKEEPING) & ~trace.unseen
    if 2 * (work & ~paired).sum() > work.sum():
        faults[work & ~paired] = f"most calls have no partner in the {other_name} trace"
        return faults
    expected = work & take(paired, own.forward, False)
    of_parameters = own.have(PARAMETER_GRADIENTS)
    if other.calls.have(PARAMETER_GRADIENTS).any():
        faults[(expected | trace.unseen) & of_parameters & ~paired] = (
            f"the {other_name} run has no gradient for this parameter"
        )
    backward = expected & ~of_parameters
    if (skipped := (backward & ~paired).sum()) > FEW_CALLS and 2 * skipped > backward.sum():
        faults[backward & ~paired] = f"the {other_name} trace lacks most of the backward pass"
    faults[_lone_updates(own, paired)] = f"the {other_name} run skips this update of a weight"
    tail = _tail(own, paired) & ~trace.unseen
    # Traces may end in different ways, but a last call of its own does not excuse a trace that broke off.
    other_ending = (_tail(other.calls, other.partner >= 0) & ~other.unseen).sum()
    if tail.sum() > (other_ending + FEW_CALLS if other_ending else allowed_tail):
        faults[tail] = f"the {other_name} trace stops before this call"
    return faults


def _lone_updates(calls: Calls, paired: Array) -> Array:
    """Those that the other run's optimizer makes for other weights, but not for this one."""
    backward = np.flatnonzero(calls.forward >= 0)
    after_backward = np.arange(len(calls)) > (backward[-1] if len(backward) else len(calls))
    updates = calls.have(UPDATES) & (calls.forward < 0) & (after_backward | calls.key.is_set)
    kinds = digest(
        slice(None), calls.signature.converted(str).codes, calls.site.converted(attrgetter("code")).codes
    )
    lone: Array = updates & ~paired & np.isin(kinds, kinds[updates & paired])
    return lone


def _tail(calls: Calls, paired: Array) -> Array:
    """The calls after the last paired one, less housekeeping and the backward calls of unpaired ones."""
    after = np.arange(len(calls)) > np.flatnonzero(paired).max(initial=-1)
    tail: Array = after & ~calls.have(HOUSEKEEPING) & take(paired | after, calls.forward, True)
    return tail
