"""The steps by which two implementations are paired, and whether the result replaces that by name."""

from collections import Counter
from dataclasses import replace

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.names import are_weights
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.ports.absences import Absences, find_outputs, is_one_pass
from probe_tui.core.match.ports.by_module import pair_by_module
from probe_tui.core.match.ports.by_order import pair_by_order, pair_leftover_weights, pair_output
from probe_tui.core.match.ports.checkpoints import (
    check_kernels,
    check_square_matrices,
    check_stacks,
    prefer_names,
)
from probe_tui.core.match.ports.gradients import pair_weight_gradients, require_weight_gradients
from probe_tui.core.match.ports.guesser import Guesser
from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.parts import Part
from probe_tui.core.match.ports.passes import join_passes
from probe_tui.core.match.ports.refuting import refute
from probe_tui.core.match.ports.rows import PortRows
from probe_tui.core.match.ports.rules import pair_by_rules
from probe_tui.core.match.ports.samples import SAME, Samples
from probe_tui.core.match.ports.search import pair_by_value
from probe_tui.core.match.ports.siblings import pair_like_siblings
from probe_tui.core.match.ports.tensors import Side
from probe_tui.core.match.tied import pair_tied_weights
from probe_tui.core.options import Options
from probe_tui.parsers.model.blocks import Block


def pair_port(by_name: Pairing, options: Options) -> Pairing | None:
    """None if the values show no other implementation, so that the names stand."""
    golden, test = by_name.golden_block, by_name.test_block
    theirs = join_passes(test, golden)
    ours = None if theirs else join_passes(golden, test)
    if ours or theirs:
        golden, test = ours.block if ours else golden, theirs.block if theirs else test
        by_name = pair_blocks(golden, test, options.renames)
    sides = _sides(golden, test)
    if not all(side.tensors for side in sides):
        return None
    kept = next((tensor.kept for tensor in sides[0].tensors if tensor.kept is not None), None)
    matches = Matches(*sides, Samples(kept))
    named = {
        g: t
        for g, t in zip(by_name.pairs.golden.tolist(), by_name.pairs.test.tolist(), strict=True)
        if min(g, t) >= 0
    }

    notices = pair_by_rules(options.renames.views, matches)
    is_asked = options.pair == "values" or bool(notices) or any(matches)
    if options.pair != "names":
        pair_by_value(matches)
    if not is_asked and not (options.pair == "auto" and (ours or theirs or _is_systematic(matches, named))):
        return None
    refuted = _pair_the_rest(matches, by_name, named, options.pair)

    absences = Absences(matches, refuted)
    require_weight_gradients(matches, absences)
    passes = {side: joined.passes for side, joined in zip(sides, (ours, theirs), strict=True) if joined}
    pairing = PortRows(matches, named, absences, passes).pairing(by_name)
    return replace(pair_tied_weights(pairing) if sides[0].is_checkpoint else pairing, notices=notices)


def _sides(golden: Block, test: Block) -> tuple[Side, Side]:
    """One side's names may follow no known custom. Then the other's tell that both are checkpoints."""
    sets = [block for block in (golden, test) if not block.is_trace]
    has_weights = any(are_weights(block.slots.name.tolist()) for block in sets)
    return Side(golden, has_weights and not golden.is_trace), Side(test, has_weights and not test.is_trace)


def _pair_the_rest(matches: Matches, by_name: Pairing, named: dict[int, int], pair: str) -> list[Match]:
    """From the surest ground to the weakest. Returns the pairs that were given up."""
    golden = matches.golden
    has_flow = is_one_pass(golden)
    outputs = find_outputs(golden) if has_flow else []

    def drop_refuted() -> list[Match]:
        for match in matches:  # in a set, only the other layers can show that a difference is by design
            is_single = not golden.block.is_trace and match.golden.layer.number is None
            match.is_certain |= not has_flow or (is_single and match.ground != Ground.VALUE)
        refute(matches, set(outputs))
        refuted = [match for match in matches if match.is_refuted]
        for match in refuted:
            matches.remove(match)
        return refuted

    if pair == "names":
        Guesser(matches).pair_namesakes(named, keeps_layouts=True)
        return drop_refuted()
    drop_refuted()
    pair_like_siblings(matches)
    guesser = Guesser(matches)
    if golden.is_checkpoint:
        prefer_names(named, matches, accepts_layouts=pair == "values")
        pair_by_module(guesser, by_name.calls)
        pair_leftover_weights(guesser)
        check_stacks(matches)
        check_kernels(matches)
        check_square_matrices(matches, accepts_layouts=pair == "values")
        return []
    if not golden.block.is_trace or not matches.test.block.is_trace:
        guesser.pair_namesakes(named)
    pair_by_module(guesser, by_name.calls)
    for output in outputs[:1]:
        pair_output(output, guesser)
    for is_gradient in (False, True):
        pair_by_order(guesser, is_gradient)
    pair_by_module(guesser, by_name.calls)
    pair_weight_gradients(matches)
    return drop_refuted()


def _is_systematic(matches: Matches, named: dict[int, int]) -> bool:
    """A lone tensor with another name or shape is a fault. In a port, all tensors of its kind have that."""
    golden, test = matches.golden, matches.test
    explained = {  # by their names
        part.tensor
        for ours, theirs in named.items()
        if ours in golden.tensor_of and theirs in test.tensor_of
        for parts in [(Part(golden, (ours,)), Part(test, (theirs,)))]
        if parts[0].shape == parts[1].shape and matches.samples.distance(*parts) <= SAME
        for part in parts
    }
    gains = [
        match
        for match in matches
        if (match.golden.tensor not in explained or match.test.is_sum)
        and (match.test.tensor not in explained or match.test.is_sum or match.golden.is_sum)
        and matches.is_covered(golden, match.golden.tensor)
        and (match.test.is_sum or _is_mostly_used(match.test, matches))
    ]
    if not named and not gains:
        return _have_like_sizes(golden, test)
    if not named or golden.block.is_trace:
        return len(gains) >= (2 if named else 1)
    templates = Counter(
        golden.layers[tensor.slots[0]].template for tensor in {m.golden.tensor for m in gains}
    )
    is_fused = any(
        len(matches.of(part.tensor)) > 1 and part.cut for m in gains for part in (m.golden, m.test)
    )
    is_most = len(gains) >= 2 and 2 * templates.total() >= len(golden.tensors)
    return max(templates.values(), default=0) > 1 or is_fused or is_most or _shows_more(matches, named)


def _have_like_sizes(golden: Side, test: Side) -> bool:
    """After a fault in the very first tensor no value agrees, but two passes can pair by their order."""
    ours, theirs = (Counter(tensor.size for tensor in side.results()) for side in (golden, test))
    are_passes = all(side.is_ordered and is_one_pass(side) for side in (golden, test))
    return (
        are_passes
        and len(ours & theirs) > 1
        and 2 * (ours & theirs).total() > min(ours.total(), theirs.total())
    )


def _is_mostly_used(part: Part, matches: Matches) -> bool:
    """Padding may be left over, but not the shard of another rank."""
    return 2 * sum(gap.size for gap in matches.gaps(part.side, part.tensor)) < part.tensor.size


def _shows_more(matches: Matches, named: dict[int, int]) -> bool:
    """Whether one run shows in every layer what the other shows in none, and all else has a namesake."""
    lone = [
        (side, slot)
        for side, paired in ((matches.golden, set(named)), (matches.test, set(named.values())))
        for slot in side.tensor_of.keys() - paired
    ]
    counts = Counter((side, side.layers[slot].template) for side, slot in lone)
    in_layers = [count == len(side.slot_in_layer[template]) > 1 for (side, template), count in counts.items()]
    return is_one_pass(matches.golden) and bool(lone) and all(in_layers)
