"""Tells a fault from two tensors that were never meant to be equal.

A fault reaches what is computed after it. Where two tensors differ and those after them agree as before,
the two are different things, such as the gate before and after it is multiplied.
"""

from collections.abc import Container
from statistics import median

from probe_tui.core.match.ports.matches import Match, Matches
from probe_tui.core.match.ports.samples import SAME, eps_of
from probe_tui.core.match.ports.tensors import Tensor
from probe_tui.parsers.model.slots import Role

_NEIGHBOURS = 8  # k and v still agree after a wrong q, so the very next ones cannot tell
_JUMP = 40  # times the distance of the pairs before: below this, rounding could hide a fault's effect
_SURELY_SAME = 0.02
_RISE = 4  # a fault lifts the pairs after it this many times above those before
_LEAST_LEVEL = 1e-6


def refute(matches: Matches, outputs: Container[Tensor]) -> None:
    """Sets `is_sound` and `is_refuted`. Nothing follows the model's `outputs`, so they are never refuted."""
    for is_gradient in (False, True):
        _follow(
            [match for match in matches if match.golden.tensor.kind.is_gradient == is_gradient],
            matches,
            outputs,
        )


def _follow(ordered: list[Match], matches: Matches, outputs: Container[Tensor]) -> None:
    # One value under several names is one witness.
    witnesses = {
        matches.samples.of(match.golden).tobytes(): at
        for at, match in reversed(list(enumerate(ordered)))
        if match.golden.tensor.kind.is_float and not _is_final(match)
    }
    places, passed = sorted(witnesses.values()), 0
    before: list[float] = []
    has_fault = False
    for at, match in enumerate(ordered):
        is_witness = passed < len(places) and places[passed] == at
        passed += is_witness
        after = [ordered[place] for place in places[passed : passed + _NEIGHBOURS]]
        eps = eps_of(match.golden, match.test, *(other.test for other in after))
        level = max(median(before[-_NEIGHBOURS:] or [0.0]), eps / 2, _LEAST_LEVEL)
        limit = max(_RISE * level, min(max(_JUMP * level, _SURELY_SAME), SAME))
        jumps = match.distance > limit * match.golden.tensor.kind.is_float
        spreads = jumps and _spreads(match, [other.distance > _RISE * level for other in after])
        stands = match.is_certain or match.golden.tensor in outputs
        match.is_refuted = jumps and not spreads and not stands
        has_fault |= spreads and is_witness
        match.is_sound = not jumps and (not has_fault or match.golden.tensor.kind.is_weight)
        if is_witness and not match.is_refuted:
            before.append(match.distance)


def _is_final(match: Match) -> bool:
    """A weight, or its gradient, is not computed from the tensor before it."""
    return match.golden.tensor.kind.is_weight or match.golden.side.is_weight_gradient(match.golden.slots[0])


def _spreads(match: Match, are_off: list[bool]) -> bool:
    """What a call takes must also show in the very next tensor, which is the call's own result."""
    role = match.golden.side.slots[match.golden.tensor.slots[0]].role
    is_taken = role in (Role.INPUT, Role.PARAMETER)
    return 2 * sum(are_off) >= len(are_off) and (not is_taken or all(are_off[:1]))
