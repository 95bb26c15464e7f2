"""The last resort: the next tensors of one size after the last pair."""

import math
from bisect import bisect_left
from collections import defaultdict
from itertools import islice

from probe_tui.core.match.names import NUMBER
from probe_tui.core.match.ports.guesser import Choice, Guesser
from probe_tui.core.match.ports.matches import Ground, Matches
from probe_tui.core.match.ports.parts import Part, whole_part
from probe_tui.core.match.ports.tensors import Side, Tensor
from probe_tui.parsers.model.view_steps import Permute, Reshape

_AHEAD = 4  # of golden's tensors, which compete for twice as many of the test's
_IN_A_LAYER = 16  # likewise, where only the layers are in a known order
_MARGIN = 0.1  # by which a later tensor must suit better, for the next one to be passed over


def pair_by_order(guesser: Guesser, is_gradient: bool) -> None:
    matches, golden, test = guesser.matches, guesser.golden, guesser.test
    is_ordered = golden.is_ordered and test.is_ordered
    ahead = _AHEAD if is_ordered else _IN_A_LAYER
    ours, theirs = (_eligible(side, side.results(is_gradient), matches) for side in (golden, test))
    positions, start = [tensor.position for tensor in theirs], 0
    in_layer: defaultdict[int | None, list[Tensor]] = defaultdict(list)
    for tensor in theirs:
        in_layer[whole_part(test, tensor).layer.number].append(tensor)
    for at, tensor in enumerate(ours):
        if parts := guesser.open_parts(golden, tensor):
            near = theirs[start : start + 2 * ahead] if is_ordered else in_layer[guesser.test_layer(parts[0])]
            options = [part for other in near[: 2 * ahead] for part in guesser.open_parts(test, other)]
            rivals = [
                part for other in ours[at + 1 : at + ahead] for part in guesser.open_parts(golden, other)
            ]
            choices = [it for it in guesser.choices(parts, options) if _is_plausible(it, rivals, guesser)]
            guesser.take_best(choices, Ground.ORDER)
        if found := matches.of(tensor):
            start = bisect_left(positions, max(match.test.tensor.position for match in found))


def pair_leftover_weights(guesser: Guesser) -> None:
    """What is left of two checkpoints, such as the norms of an untrained model, which are all ones."""
    matches = guesser.matches
    pools: defaultdict[object, list[Part]] = defaultdict(list)
    for part in (gap for tensor in guesser.test.tensors for gap in matches.gaps(guesser.test, tensor)):
        pools[part.size, part.layer.number].append(part)
        pools[part.size].append(part)
    for in_its_layer in (True, False):
        choices: list[Choice] = []
        for part in (
            gap for tensor in guesser.golden.tensors for gap in matches.gaps(guesser.golden, tensor)
        ):
            pool = pools[part.size, guesser.test_layer(part)] if in_its_layer else pools[part.size]
            choices += guesser.choices([part], islice(pool, _IN_A_LAYER))
        for choice in sorted(choices, key=lambda choice: choice.cost):
            if matches.is_open(choice.golden) and matches.is_open(choice.test):
                guesser.take_best([choice], Ground.ORDER)
        for key, pool in pools.items():
            pools[key] = list(filter(matches.is_open, pool))


def _eligible(side: Side, tensors: list[Tensor], matches: Matches) -> list[Tensor]:
    """The paired ones, and those open ones that may yet have a partner.

    A copy of a paired tensor needs none. Nor does one whose like had none while the runs still agreed.
    """
    parts = [whole_part(side, tensor) for tensor in tensors]
    matches.samples.read(parts)
    values = [(part.size, matches.samples.of(part).tobytes()) for part in parts]
    families = [NUMBER.sub("", part.name) for part in parts]
    # By value: the position from which a copy needs no partner. An earlier copy could show a fault sooner.
    paired_values: dict[tuple[int, bytes], int] = {}
    for tensor, value in zip(tensors, values, strict=True):
        if found := matches.of(tensor):
            paired_values.setdefault(value, 0 if found[0].is_sound else tensor.position)
    paired_families = {
        family for family, value in zip(families, values, strict=True) if value in paired_values
    }
    sound = [at for at, tensor in enumerate(tensors) if any(match.is_sound for match in matches.of(tensor))]
    # The last few that agree may run beside the fault, as k and v do beside q.
    unshown = (
        set(families[: sound[-_AHEAD]] if len(sound) >= _AHEAD and side.is_ordered else ()) - paired_families
    )
    return [
        tensor
        for tensor, value, family in zip(tensors, values, families, strict=True)
        if matches.of(tensor)
        or (tensor.position < paired_values.get(value, math.inf) and family not in unshown)
    ]


def _is_plausible(choice: Choice, rivals: list[Part], guesser: Guesser) -> bool:
    """The test's part may suit a later golden tensor better, or its module may have other weights."""
    ours, theirs = (part.side.weights_beside(part.slots[0]) for part in (choice.golden, choice.test))
    if ours and theirs and any(map(guesser.matches.of, (*ours, *theirs))):
        return False
    steps = tuple(step for step in choice.test.steps if not isinstance(step, Permute | Reshape))
    others = guesser.choices(rivals, [choice.test._replace(steps=steps)])
    return all(choice.cost <= other.cost + _MARGIN for other in others)
