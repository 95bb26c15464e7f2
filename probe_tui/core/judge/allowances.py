"""Where rounding in a healthy trace goes beyond the plain budget, and by how much."""

import re
from typing import NamedTuple

import numpy as np

from probe_tui.core.judge.running import largest_before
from probe_tui.core.table.columns import Evidence
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role

# In a noisy tensor the worst element is a few times further off than the whole. A lone bad one is far more.
_TAIL_RATIO = 8
_TAIL_BUDGETS = 4
# Error builds up with depth. Once it nears the budget, an op may still multiply it as healthy ones do.
_NEXT_STEP = 3
_DEEP_BUDGETS = 2
# A backward pass subtracts like from like, in softmax and in every norm. Healthy ones reach 2.2 budgets.
_GRADIENT_BUDGETS = 4
_GRADIENT_NORM = 2
# Ops whose derivative jumps: rounding moves an element across the jump, and its gradient changes entirely.
_KINKED = re.compile(
    r"relu|hardtanh|threshold|max_?pool|pool2d|clamp|(?:^|\.)_*(?:clip|abs|a?max|a?min)(?:imum|_|$)",
    re.I,
)
_KINK_FACTOR = 2.75  # times the root of the share of elements that crossed
_KINK_LIMIT = 0.9  # a gradient that is wiped out, negated or unrelated must still fail
_KINK_NORM_SHARE = 0.25  # crossings are as often gains as losses, so the norm moves less than the elements
_KINK_ELEMENT = 2.5  # one crossing changes an element by all of its size
_NEGLIGIBLE = 1e-4  # beside the other gradients of its call
_LEFTOVER_GROWTH = 4  # sixteen micro-batches of noise add up to this


class Allowances(NamedTuple):
    budget: Array
    kink: Array  # the error that elements which crossed a kink explain
    discounted: Array  # whether the error is too small beside its neighbours to mean anything


def widen_for_traces(table: Table, budget: Array) -> Allowances:
    kink, discounted = np.broadcast_to(0.0, len(table)), np.zeros(len(table), bool)
    rounded = (table.call >= 0) & (budget > 0) & ~table.scalar
    if not (rounded & (table.error > 0)).any():
        return Allowances(budget, kink, discounted)
    with np.errstate(all="ignore"):
        gradients = rounded & table.gradient
        drift = table.drift
        # The drift bounds it, and leaves out a mask, which would swamp the norms.
        norm_error = np.minimum(np.abs(table.test.norm / table.scale / table.golden.norm - 1), drift)
        # Rounding points in no direction, so it moves the norm far less than a wrong factor does.
        undirected = (
            rounded & (table.error > budget) & ~(norm_error > np.where(gradients, _GRADIENT_NORM, 1) * budget)
        )
        so_far = largest_before(np.where(rounded & (drift <= budget), drift, 0), table.block)
        whole = np.where(
            gradients,
            _GRADIENT_BUDGETS * budget,
            np.clip(_NEXT_STEP * so_far, budget, _DEEP_BUDGETS * budget),
        )
        tail = np.clip(_TAIL_RATIO * drift, whole, _TAIL_BUDGETS * whole)
        wide = np.where(undirected & (drift <= whole), np.where(table.error <= whole, whole, tail), budget)
        if gradients.any():
            kink = _kink_errors(table, rounded & (table.error <= wide))
            wide = np.fmax(wide, np.where(gradients, _behind_kinks(table, kink, norm_error), 0))
            discounted, allowed = _cancelled(table, gradients, budget)
            wide = np.fmax(wide, np.where(gradients, allowed, 0))
            if discounted.any():
                derived_rows = _made_from_leftovers(
                    table, discounted, rounded & ~gradients & (table.error > wide)
                )
                discounted |= derived_rows
                wide = np.where(derived_rows, table.error, wide)
    return Allowances(wide, kink, discounted)


def _kink_errors(table: Table, passing: Array) -> Array:
    """A share p of crossed elements changes a gradient by about √p, for this op and all that follow."""
    kinked = table.op.map(lambda op: _KINKED.search(op) is not None)
    is_module = table.traits & MODULE > 0
    if (kinked & ~is_module).any():  # a module would count its op a second time
        kinked &= ~is_module
    forward = np.flatnonzero(kinked & passing & ~table.gradient & (table.role == Role.OUTPUT))
    if not len(forward):
        return np.zeros(len(table))
    # A ReLU's crossings show in its output's signs. Otherwise the forward error stands in for their share.
    counted = table.op.map(lambda op: "relu" in op.lower())[forward] & ~np.isnan(table.similarity[forward])
    # Only its active elements carry gradient, and in a sparse layer those are few.
    active = np.fmax(1 - table.golden.zero[forward] / table.numel[forward], 1 / table.numel[forward])
    crossings = (1 - table.similarity[forward]) / (2 * np.fmin(active, 0.5))
    shares = np.nan_to_num(np.where(counted, crossings, table.drift[forward]))
    blocks, block = int(table.block.max()) + 1, table.block
    typical = np.bincount(block[forward], shares, blocks) / np.maximum(
        np.bincount(block[forward], None, blocks), 1
    )
    by_call = np.zeros(int(table.call.max()) + 1)
    np.maximum.at(by_call, table.call[forward], shares)

    backward = np.flatnonzero(kinked & table.gradient & (table.call >= 0))
    backward = backward[np.unique(table.call[backward], return_index=True)[1]]
    own = table.forward[backward]
    crossed = np.zeros(len(table))
    crossed[backward] = np.where(
        (own >= 0) & (own < len(by_call)),
        by_call[np.minimum(own, len(by_call) - 1)],
        typical[block[backward]],
    )
    total = np.cumsum(crossed)
    first = np.arange(len(table)) - table.place
    allowed = np.minimum(_KINK_FACTOR * np.sqrt(np.maximum(total - (total - crossed)[first], 0)), _KINK_LIMIT)
    return np.where(table.gradient, allowed, 0)


def _behind_kinks(table: Table, allowed: Array, norm_error: Array) -> Array:
    """The budget of a gradient whose error looks like that of crossings."""
    fits = ~(norm_error > _KINK_NORM_SHARE * allowed) & (allowed > 0)
    has_values = table.best_evidence == Evidence.VALUES
    element = np.where(has_values & (table.drift <= allowed), _KINK_ELEMENT, allowed)
    return np.where(fits, np.where(table.error <= allowed, allowed, element), 0)


def _cancelled(table: Table, gradients: Array, budget: Array) -> tuple[Array, Array]:
    """The gradients that are zero on paper, as of a key bias, and their budgets. They hold only rounding."""
    golden, test = table.golden.magnitude(), table.test.magnitude() / table.scale
    rows = np.flatnonzero(gradients & np.isfinite(golden))
    largest = np.zeros(int(table.call.max()) + 1)
    np.maximum.at(largest, table.call[rows], golden[rows])
    reference = largest[table.call]
    # If golden is 16-bit too, its own leftover is larger, but unrelated to the test's.
    unrelated = (np.abs(table.cosine) < 0.5) & (golden <= 2 * table.eps * reference)
    leftover = gradients & (table.role == Role.OUTPUT) & ((golden <= _NEGLIGIBLE * reference) | unrelated)
    leftover &= (table.error > budget) & (test > 0) & (test <= budget * reference)
    return leftover, np.where(leftover, np.fmax(budget * reference / golden, table.error), 0)


def _made_from_leftovers(table: Table, leftover: Array, beyond: Array) -> Array:
    """What clipping or an optimizer makes of such a gradient, for as long as it stays as small."""
    for norm in (table.golden.norm, table.test.norm / table.scale):
        beyond = beyond & (norm <= _LEFTOVER_GROWTH * np.nanmax(norm[leftover], initial=0))
    rows = table.in_order(leftover | beyond) if beyond.any() else np.zeros(0, np.int64)
    sizes, fed_calls, derived = set(), set(), np.zeros(len(table), bool)
    columns = (column[rows].tolist() for column in (table.numel, table.call, table.role, leftover))
    for row, numel, call, role, is_leftover in zip(rows.tolist(), *columns, strict=True):
        if role == Role.INPUT and numel in sizes:
            derived[row] = True
            fed_calls.add(call)
        elif is_leftover or (role == Role.OUTPUT and call in fed_calls):
            derived[row] = not is_leftover
            sizes.add(numel)
    return derived
