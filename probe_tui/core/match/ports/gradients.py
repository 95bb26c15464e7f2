"""Pairs the gradients of weights as the weights themselves paired."""

from probe_tui.core.match.ports.absences import Absences
from probe_tui.core.match.ports.matches import Ground, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.tensors import Side


def pair_weight_gradients(matches: Matches) -> None:
    """Nothing is computed from them, so no later tensor would show a wrong one."""
    ours, theirs = _gradients(matches.golden), _gradients(matches.test)
    weights = [match for match in matches if match.golden.tensor.kind.is_weight] if ours and theirs else []
    wanted = []
    for match in weights:
        slots = ours.get(_weight(match.golden), []), theirs.get(_weight(match.test), [])
        for golden, test in zip(*slots, strict=False):
            parts = match.golden._replace(slots=(golden,)), match.test._replace(slots=(test,))
            if [part.tensor.shape for part in parts] == [match.golden.tensor.shape, match.test.tensor.shape]:
                wanted.append(parts)
    for golden_part, _ in wanted:
        for old in matches.of(golden_part.tensor):
            if old.ground != Ground.MAP:
                matches.remove(old)
    for golden_part, test_part in wanted:
        if matches.is_open(golden_part):
            matches.pair(golden_part, test_part, Ground.MODULE, is_certain=True)


def require_weight_gradients(matches: Matches, absences: Absences) -> None:
    ours, theirs = _gradients(matches.golden), _gradients(matches.test)
    for match in matches if theirs else ():
        for slot in ours.get(_weight(match.golden), []) if match.golden.tensor.kind.is_weight else ():
            absences.require(
                matches.golden.tensor_of[slot], "the test run has no gradient for this parameter"
            )


def _gradients(side: Side) -> dict[tuple[str, str], list[int]]:
    found: dict[tuple[str, str], list[int]] = {}
    for slot in filter(side.is_weight_gradient, side.tensor_of):
        found.setdefault(_weight(Part(side, (slot,))), []).append(slot)
    return found


def _weight(part: Part) -> tuple[str, str]:
    """The module's path, and the weight's name in it."""
    slot = part.side.slots[part.slots[0]]
    module = part.side.calls[slot.call].module if slot.call >= 0 else ""
    return module, (slot.key or "").removeprefix("parameters.")
