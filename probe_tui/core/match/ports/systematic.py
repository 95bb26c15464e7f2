"""A lone tensor with another name or shape is a fault. In a port, all tensors of its kind have that."""

from collections import Counter
from functools import cache

from probe_tui.core.match.ports.absences import is_one_pass
from probe_tui.core.match.ports.matches import Match, Matches
from probe_tui.core.match.ports.outputs import find_outputs
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.samples import SAME
from probe_tui.core.match.ports.tensors import Side, Tensor


def is_systematic(matches: Matches, named: dict[int, int]) -> bool:
    """Whether the pairs found by value show another implementation. `named` maps slots to their namesakes."""
    golden, gains = matches.golden, _gains(matches, named)
    if not named:
        return bool(gains) or _have_like_sizes(golden, matches.test)
    if golden.block.is_trace:
        return len(gains) > 1
    templates = Counter(
        golden.layers[tensor.slots[0]].template for tensor in {it.golden.tensor for it in gains}
    )
    slices = Counter(part.tensor for match in gains for part in (match.golden, match.test) if part.cut)
    is_most = len(gains) > 1 and 2 * templates.total() >= len(golden.tensors)
    return max((*templates.values(), *slices.values()), default=0) > 1 or is_most


def shows_more(golden: Side, test: Side, named: dict[int, int]) -> bool:
    """Whether one set shows in every layer what the other shows in none, and all else has a namesake."""
    lone = [
        (side, slot)
        for side, paired in ((golden, set(named)), (test, set(named.values())))
        for slot in set(range(len(side.slots))) - paired
    ]
    counts = Counter((side, side.layers[slot].template) for side, slot in lone)
    in_layers = [count == len(side.slot_in_layer[template]) > 1 for (side, template), count in counts.items()]
    has_outputs = all(output.slots[0] in named for output in find_outputs(golden))
    return not golden.block.is_trace and is_one_pass(golden) and bool(lone) and all(in_layers) and has_outputs


def _gains(matches: Matches, named: dict[int, int]) -> list[Match]:
    """The pairs of whole tensors that names do not give."""
    golden, test = matches.golden, matches.test
    namesakes = [
        (Part(golden, (ours,)), Part(test, (theirs,)))
        for ours, theirs in named.items()
        if ours in golden.tensor_of and theirs in test.tensor_of
    ]
    agreeing = [
        it for it in namesakes if it[0].shape == it[1].shape and matches.samples.distance(*it) <= SAME
    ]
    explained = {part.tensor for pair in agreeing for part in pair}
    as_they_are = {ours.layer.template for ours, _ in agreeing}

    @cache
    def is_used(side: Side, tensor: Tensor) -> bool:
        """The test may have padding left over, but not the shard of another rank."""
        if side is golden:
            return matches.is_covered(golden, tensor)
        return 2 * sum(gap.size for gap in matches.gaps(test, tensor)) < tensor.size

    def is_gain(ours: Part, theirs: Part) -> bool:
        if (
            named.get(ours.slots[0]) == theirs.slots[0]
            and not theirs.is_sum
            and ours.layer.template in as_they_are
        ):
            return False  # only some layers have this layout
        is_new = ours.tensor not in explained and (theirs.tensor not in explained or ours.is_sum)
        return theirs.is_sum or (is_new and is_used(golden, ours.tensor) and is_used(test, theirs.tensor))

    return [match for match in matches if is_gain(match.golden, match.test)]


def _have_like_sizes(golden: Side, test: Side) -> bool:
    """After a fault in the very first tensor no value agrees, but two passes can pair by their order."""
    ours, theirs = (Counter(tensor.size for tensor in side.results()) for side in (golden, test))
    are_passes = all(side.is_ordered and is_one_pass(side) for side in (golden, test))
    shared = ours & theirs
    return are_passes and len(shared) > 1 and 2 * shared.total() > min(ours.total(), theirs.total())
