"""Sets aside the tokens that a router's near-tie sent to other experts."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.pairing import Found, Pairing
from probe_tui.core.measure.evidence import Converted, Replicas
from probe_tui.core.phrases import counted
from probe_tui.core.views.operations import blank
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.calls import MODULE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.coded import take
from probe_tui.parsers.model.dtypes import FLOATS, is_float, is_integer, widen
from probe_tui.parsers.model.lazy import SLAB_ELEMENTS, Array, Shape
from probe_tui.parsers.model.slots import Role, Slot

_ROUTER = re.compile(r"(?:^|\.)(?:gate|router)$")
_INSIDE_EXPERTS = re.compile(r"(?:^|\.)experts\.")
_MOST_SET_ASIDE = 0.5  # of the tokens. Beyond that, too few would be left to judge by
_FEW = 0.1  # of the tokens: where statistics show that more have moved, it was no near-tie
_TIE_ROUNDINGS = 2  # the scores are rounded again in the softmax
_REROUTED = "a near-tie in the router gave this expert other tokens"
_HIDDEN = "a few tokens went to other experts, and statistics hide whether for a near-tie"
_TIED = "a near-tie in the router changed some of these choices"
SPLIT_EXPERTS = "each part of the batch gives this expert its own tokens"
OTHER_EXPERTS = "the runs hand their tokens to the experts in other groups"


class Flip(NamedTuple):
    """The near-ties of one router. Masks are by token."""

    row: int  # of its scores
    moved: Array  # to another expert
    changed: Array  # that, or to the same experts in another order
    picks: int  # experts a token


def find_flips(pairing: Pairing) -> list[Flip]:
    calls, call = pairing.golden_calls, pairing.pairs.call
    is_router = calls.module.map(_ROUTER.search) & calls.have(MODULE) & (calls.forward < 0)
    if not is_router.any() or not any("experts" in module for module in calls.module.values):
        return []
    has_values = pairing.golden.array.is_set & pairing.test.array.is_set
    is_output = (pairing.role == Role.OUTPUT) & (
        has_values | pairing.golden.has_stats & pairing.test.has_stats
    )
    flips: list[Flip] = []
    for router in np.flatnonzero(is_router).tolist():
        with unless_unreadable(), suppress(ValueError, IndexError):
            flips += _flips_of(pairing, router, np.flatnonzero(is_output & (call == router)).tolist())
    return flips


def _flips_of(pairing: Pairing, router: int, rows: list[int]) -> Iterator[Flip]:
    """Yields nothing unless rounding of the scores explains every change."""
    golden, test = pairing.golden, pairing.test
    rows = [row for row in rows if golden.shape[row] == test.shape[row] and len(golden.shape[row] or ()) > 1]
    row = max(
        (row for row in rows if is_float(golden.dtype[row])), key=lambda row: (golden.shape[row] or ())[-1]
    )
    indices = [row for row in rows if is_integer(golden.dtype[row])]
    if not (golden.array[row] and test.array[row]):
        yield from _flips_in_statistics(pairing, router, row, indices[:1])
        return
    ours, theirs = (widen(_by_token(side[row])).astype(np.float64) for side in (golden, test))
    if indices:
        picked = [_by_token(side[indices[0]]).astype(np.int64) for side in (golden, test)]
    else:  # the router is a plain linear layer, and the block around it picks
        count = int(_tokens_given_to_experts(pairing, router)[0].sum()) // len(ours)
        picked = [np.argsort(-scores, axis=1, kind="stable")[:, :count] for scores in (ours, theirs)]
    changed = (picked[0] != picked[1]).any(axis=1)
    if not changed.any():
        return
    eps = max(FLOATS[side.dtype[row]].eps for side in (golden, test))
    reach = 2 * np.abs(theirs - ours).max(axis=1) + _TIE_ROUNDINGS * eps * np.abs(ours).max(axis=1, initial=1)
    best, taken = (np.sort(np.take_along_axis(ours, picks, axis=1), axis=1) for picks in picked)
    if (np.abs(best - taken).max(axis=1) <= reach).all():
        moved = (np.sort(picked[0], axis=1) != np.sort(picked[1], axis=1)).any(axis=1)
        yield Flip(row, moved, changed, picked[0].shape[1])


def _flips_in_statistics(pairing: Pairing, router: int, scores: int, indices: list[int]) -> Iterator[Flip]:
    """They hide which tokens moved, but tell how many did at least."""
    golden, test = pairing.golden, pairing.test
    *leading, experts = golden.shape[scores] or ()
    tokens, given = math.prod(leading), _tokens_given_to_experts(pairing, router)
    moved, picks = np.abs(given[0] - given[1]).sum() / 2, int(given[0].sum()) // tokens
    for row in indices:
        ours, theirs, picks = golden[row].stats, test[row].stats, (golden.shape[row] or ())[-1]
        if ours and theirs and ours[:4] != theirs[:4]:
            moved = max(moved, abs(theirs.mean - ours.mean) * tokens * picks / experts, 1)
    is_rounded = not np.array_equal(golden.stats[scores], test.stats[scores], equal_nan=True)
    if is_rounded and 0 < moved <= max(_FEW * tokens, 1):
        mask = np.arange(tokens) < moved
        yield Flip(scores, mask, mask, picks)


def _by_token(slot: Slot) -> Array:
    shape = slot.shape or ()
    if slot.array is None or slot.array.printed or not 0 < math.prod(shape) <= 16 * SLAB_ELEMENTS:
        raise ValueError("no values")
    return slot.array.resolve().load().reshape(-1, shape[-1])


def _tokens_given_to_experts(pairing: Pairing, router: int) -> Array:
    """By side, and then by call."""
    calls, call = pairing.golden_calls, pairing.pairs.call
    is_expert = calls.module.map(_INSIDE_EXPERTS.search) & (calls.parent == calls.parent[router])
    rows = np.flatnonzero(
        take(is_expert & (calls.forward < 0), call, False) & (pairing.golden.role == Role.OUTPUT)
    )
    shapes = (side.shape.take(rows).tolist() for side in (pairing.golden, pairing.test))
    counts: list[list[int]] = [[math.prod((shape or (0, 0))[:-1]) for shape in side] for side in shapes]
    return np.array(counts)


def experts_run_otherwise(pairing: Pairing) -> bool:
    """Whether a call inside the experts gets another number of tokens, as when one run batches them."""
    calls, golden, test = pairing.golden_calls, pairing.golden, pairing.test
    is_inside = take(calls.module.map(_INSIDE_EXPERTS.search), pairing.pairs.call, False)
    rows = np.flatnonzero(is_inside & (golden.role == Role.INPUT) & golden.shape.is_set & test.shape.is_set)
    shapes = zip(golden.shape.take(rows).tolist(), test.shape.take(rows).tolist(), strict=True)
    return any(ours and theirs and ours != theirs and ours[-1] == theirs[-1] for ours, theirs in shapes)


def excuse_experts(pairing: Pairing, note: str = _REROUTED) -> Pairing:
    """The calls inside the experts no longer line up. What they give together is still judged."""
    golden, test, pairs = pairing.golden_calls, pairing.test_calls, pairing.pairs.copy()
    is_inside = golden.module.map(_INSIDE_EXPERTS.search) | test.module.map(_INSIDE_EXPERTS.search)
    of_weights = take(golden.have(PARAMETER_GRADIENTS), pairs.call, False) | (pairing.role == Role.PARAMETER)
    rows = take(is_inside, pairs.call, False) & ~(of_weights & (pairs.golden >= 0) & (pairs.test >= 0))
    pairs.excused[rows], pairs.note[rows] = True, note
    return replace(pairing, pairs=pairs)


def set_tokens_aside(pairing: Pairing, flips: Sequence[Flip]) -> Pairing:
    """Such a token is left out of every row from its router on, the whole backward pass included."""
    pairs, golden, test = pairing.pairs.copy(), pairing.golden, pairing.test
    is_sum = take(pairing.golden_calls.have(PARAMETER_GRADIENTS), pairs.call, False)
    after = np.arange(len(pairs)) > min(flip.row for flip in flips)
    for row in np.flatnonzero(after & (pairing.role != Role.PARAMETER) & ~golden.scalar.is_set).tolist():
        shape, found = golden.shape[row] or (), pairs.found[row] or Found()
        earlier = [flip for flip in flips if flip.row < row]
        earlier = [it for it in earlier if len(it.moved) == len(earlier[-1].moved)]  # not another batch's
        moved = np.logical_or.reduce([flip.moved for flip in earlier])
        aside = moved if moved.mean() <= _MOST_SET_ASIDE and is_float(golden.dtype[row]) else moved & False
        for flip in earlier:
            if shape[-1:] == (flip.picks,):  # the indices themselves, and their weights
                aside = aside | flip.changed
                if is_integer(golden.dtype[row]) and not (golden.array[row] and test.array[row]):
                    pairs.excused[row], pairs.note[row] = True, _HIDDEN
                elif is_integer(golden.dtype[row]) and isinstance(pairs.views[row], Replicas):
                    pairs.excused[row], pairs.note[row] = True, _TIED
        found = replace(found, rerouted=int(moved.sum()), rerouted_share=float(moved.mean()))
        views, kept = pairs.views[row], None if is_sum[row] or not aside.any() else _spread(~aside, shape)
        stored = golden.array[row], test.array[row]
        if (
            kept is not None
            and stored[0]
            and stored[1]
            and shape == test.shape[row]
            and (views is None or isinstance(views, Converted))
        ):
            ours, theirs = (views and views.golden) or stored[0], (views and views.test) or stored[1]
            pairs.views[row] = Converted(
                blank(ours, kept), blank(theirs, kept), stored=(stored[0], stored[1])
            )
            words = filter(None, (found.layout, f"without {counted(int(aside.sum()), 'rerouted token')}"))
            found = replace(found, layout=", ".join(words), lacks_rerouted=True)
        pairs.found[row] = found
    return replace(pairing, pairs=pairs)


def _spread(kept: Array, shape: Shape) -> Array | None:
    """The mask with as many axes as the tensor, if its first one or two are the tokens."""
    for axes in (2, 1):
        if len(shape) > axes and math.prod(shape[:axes]) == len(kept):
            return kept.reshape(*shape[:axes], *[1] * (len(shape) - axes))
    return None
