"""Tells a fault from two tensors that were never meant to be equal.

A fault reaches what is computed after it. Where two tensors differ and those after them agree as before,
the two are different things, such as the gate before and after it is multiplied.
"""

from bisect import bisect_right
from collections.abc import Container, Iterable
from statistics import median

from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.outputs import find_outputs
from probe_tui.core.match.ports.samples import SAME, SURELY_SAME, eps_of, is_scaled
from probe_tui.core.match.ports.tensors import Tensor
from probe_tui.parsers.model.slots import Role

_NEIGHBOURS = 8  # k and v still agree after a wrong q, so the very next ones cannot tell
# In units of the distance of the pairs before.
_JUMP = 12  # below this, rounding would hide a fault's effect on the pairs after it
_FAR = 40  # below this, half of the usual rise must do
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
    places = sorted(witnesses.values())
    turns = [matches.golden.turn(ordered[place].golden.tensor) for place in places]
    before: list[float] = []
    has_fault = False
    unlike: set[tuple[str, str]] = set()  # what an earlier layer has shown to be different things
    for at, match in enumerate(ordered):
        next_place = bisect_right(places, at)
        is_witness = places[next_place - 1 : next_place] == [at]
        if not matches.golden.is_ordered:
            next_place = bisect_right(turns, matches.golden.turn(match.golden.tensor))
        after = [ordered[place] for place in places[next_place : next_place + _NEIGHBOURS]]
        eps = eps_of(match.golden, match.test, *(other.test for other in after))
        level = max(median(before[-_NEIGHBOURS:] or [0.0]), eps / 2, _LEAST_LEVEL)
        jumps = match.distance > _limit(match, level, matches)
        rise = _RISE if match.distance > _FAR * level else _RISE / 2
        templates = match.golden.layer.template, match.test.layer.template
        spreads = jumps and templates not in unlike and _spreads(match, after, rise * level, matches)
        stands = match.is_certain or match.golden.tensor in outputs
        stands = stands or (
            match.ground == Ground.NAME and matches.samples.is_wiped(match.golden, match.test)
        )
        match.is_refuted = jumps and not spreads and not stands
        if match.is_refuted and not has_fault:
            unlike.add(templates)
        has_fault |= spreads and is_witness
        match.is_sound = not jumps and (not has_fault or match.golden.tensor.kind.is_weight)
        if is_witness and not match.is_refuted:
            before.append(match.distance)


def _is_final(match: Match) -> bool:
    """A weight, or its gradient, is not computed from the tensor before it."""
    return match.golden.tensor.kind.is_weight or match.golden.side.is_weight_gradient(match.golden.slots[0])


def _limit(match: Match, level: float, matches: Matches) -> float:
    """The distance up to which the two count as one tensor, whatever follows."""
    if not match.golden.tensor.kind.is_float:
        return 0.0
    if match.distance <= _RISE * level:
        return _RISE * level
    rivals = (other for other in matches.of(match.test.tensor) if other.test.cut == match.test.cut)
    if any(_RISE * other.distance < match.distance for other in rivals):  # it is clearly another's partner
        return _RISE * level
    return max(_RISE * level, min(max(_JUMP * level, SURELY_SAME), SAME))


def _spreads(match: Match, after: list[Match], noise: float, matches: Matches) -> bool:
    golden, slots = matches.golden, match.golden.tensor.slots

    def is_off(tensors: Iterable[Tensor]) -> bool:
        return any(other.distance > noise for tensor in tensors for other in matches.of(tensor))

    def results(slot: int) -> list[Tensor]:
        group = golden.groups[golden.group_of(slot)]
        return [golden.tensor_of[it] for it in group if golden.slots[it].role == Role.OUTPUT]

    if golden.slots[slots[0]].role in (Role.INPUT, Role.PARAMETER) and not is_off(results(slots[0])):
        return False  # what a call takes shows in its own result
    around = None if match.golden.tensor.kind.is_gradient else golden.around(slots[0])
    if around is not None and matches.of(around) and not is_off([around]):
        return False
    # An encoder's last tensors reach the calls that take them, and the output, but not the decoder's start.
    takers = [slot for slot in slots[1:] if golden.slots[slot].role == Role.INPUT]
    if any(is_off(results(slot)) for slot in takers if golden.weights_beside(slot)):
        return True
    # A norm hides a factor from its branch. The layer around them adds the tensor back, and shows it.
    samples = map(matches.samples.of, (match.golden, match.test))
    if is_scaled(*samples) and any(is_off(results(slot)) for slot in takers):
        return True
    if match.ground == Ground.VALUE and match.golden.layer.number is None and is_off(find_outputs(golden)):
        return True
    return 2 * sum(other.distance > noise for other in after) >= len(after)
