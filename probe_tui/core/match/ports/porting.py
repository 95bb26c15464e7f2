"""The steps by which two implementations are paired, and whether the result replaces that by name."""

from dataclasses import replace

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.names import are_weights
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.ports.absences import Absences, is_one_pass
from probe_tui.core.match.ports.by_module import pair_by_module
from probe_tui.core.match.ports.by_order import pair_by_order, pair_leftover_weights
from probe_tui.core.match.ports.checkpoints import (
    check_kernels,
    check_square_matrices,
    check_stacks,
    prefer_names,
)
from probe_tui.core.match.ports.gradients import pair_weight_gradients, require_weight_gradients
from probe_tui.core.match.ports.guesser import Guesser
from probe_tui.core.match.ports.matches import Ground, Matches
from probe_tui.core.match.ports.outputs import (
    find_outputs,
    pair_main_output,
    pair_returned,
    pair_what_follows,
)
from probe_tui.core.match.ports.passes import join_passes
from probe_tui.core.match.ports.refuting import refute
from probe_tui.core.match.ports.rows import PortRows
from probe_tui.core.match.ports.rules import pair_by_rules
from probe_tui.core.match.ports.samples import Samples
from probe_tui.core.match.ports.search import pair_by_value
from probe_tui.core.match.ports.siblings import pair_like_siblings
from probe_tui.core.match.ports.systematic import is_systematic, shows_more
from probe_tui.core.match.ports.tensors import Side
from probe_tui.core.match.tied import pair_tied_weights
from probe_tui.core.options import Options
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.notices import FirstLineNotice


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

    unfit = pair_by_rules(options.renames.views, matches)
    is_asked = options.pair == "values" or bool(unfit) or any(matches)
    if options.pair != "names":
        pair_by_value(matches)
    if not is_asked and not (options.pair == "auto" and (ours or theirs or is_systematic(matches, named))):
        return _with_extras(by_name) if options.pair == "auto" and shows_more(*sides, named) else None
    _pair_the_rest(matches, by_name, named, options)

    absences = Absences(matches, named)
    for rule in unfit:
        if rule.tensor is not None:
            absences.require(rule.tensor, rule.notice)
    require_weight_gradients(matches, absences)
    passes = {side: joined.passes for side, joined in zip(sides, (ours, theirs), strict=True) if joined}
    pairing = PortRows(matches, named, absences, passes).pairing(by_name)
    notices = list(dict.fromkeys(FirstLineNotice(rule.notice) for rule in unfit))
    if golden.lacks_output != test.lacks_output:
        notices.append(FirstLineNotice("one run does not show the output of its last pass"))
    return replace(pair_tied_weights(pairing) if sides[0].is_checkpoint else pairing, notices=notices)


def _sides(golden: Block, test: Block) -> tuple[Side, Side]:
    """One side's names may follow no known custom. Then the other's tell that both are checkpoints."""
    sets = [block for block in (golden, test) if not block.is_trace]
    has_weights = any(are_weights(block.slots.name.tolist()) for block in sets)
    ours, theirs = (Side(block, has_weights and not block.is_trace) for block in (golden, test))
    # A server with static shapes pads further than golden. A test with fewer tokens has lost some.
    for batch, tokens in theirs.batches - ours.batches:
        shorter = [count for size, count in ours.batches - theirs.batches if size == batch and count < tokens]
        theirs.padded_from[batch, tokens] = max(shorter, default=0)
    return ours, theirs


def _with_extras(by_name: Pairing) -> Pairing:
    pairs = by_name.pairs.copy()
    pairs.excused |= (pairs.golden < 0) | (pairs.test < 0)
    return replace(by_name, pairs=pairs)


def _pair_the_rest(matches: Matches, by_name: Pairing, named: dict[int, int], options: Options) -> None:
    """From the surest ground to the weakest."""
    golden, test = matches.golden, matches.test
    if options.pair == "names":
        Guesser(matches).pair_namesakes(named, keeps_layouts=True)
        _drop_refuted(matches, options)
        return
    _drop_refuted(matches, options)
    pair_like_siblings(matches)
    guesser = Guesser(matches)
    if golden.is_checkpoint:
        prefer_names(named, matches, accepts_layouts=options.pair == "values")
        pair_by_module(guesser, by_name.calls)
        pair_leftover_weights(guesser)
        check_stacks(matches)
        check_kernels(matches)
        check_square_matrices(matches, accepts_layouts=options.pair == "values")
        return
    if not golden.block.is_trace or not test.block.is_trace:
        guesser.pair_namesakes(named)
    pair_by_module(guesser, by_name.calls)
    pair_main_output(guesser)
    pair_what_follows(guesser)
    for is_gradient in (False, True):
        pair_by_order(guesser, is_gradient)
    pair_by_module(guesser, by_name.calls)
    pair_returned(guesser)
    pair_weight_gradients(matches)
    _drop_refuted(matches, options)


def _drop_refuted(matches: Matches, options: Options) -> None:
    """Namesakes stay, so that the user sees them differ."""
    golden = matches.golden
    has_flow = is_one_pass(golden)
    for match in matches:
        # In a set, only the other layers can show that a difference is by design.
        is_single = not golden.block.is_trace and match.golden.layer.number is None
        name = match.test.side.slots[match.test.slots[0]].name
        is_mapped = match.ground == Ground.NAME and options.renames.rename(name) != name
        match.is_certain |= not has_flow or is_mapped or (is_single and match.ground != Ground.VALUE)
    refute(matches, set(find_outputs(golden)))
    for match in matches:
        if match.is_refuted and match.ground != Ground.NAME:
            matches.remove(match)
