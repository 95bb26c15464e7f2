"""Pairs the ranks or micro-batches of one run with another number of them in the other."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from probe_tui.core.match.pairing import Found, Pairing, indices_of
from probe_tui.core.match.ranks.batches import is_batch_split, model_start, sample_order
from probe_tui.core.match.ranks.collecting import Collected, Sides, collect, parts_of
from probe_tui.core.match.ranks.counts import counts_can_join
from probe_tui.core.match.ranks.declared import declares
from probe_tui.core.match.ranks.distributed import DistributedTensor
from probe_tui.core.match.ranks.placements import REPLICA
from probe_tui.core.match.ranks.voting import FITS, vote
from probe_tui.core.match.routing import SPLIT_EXPERTS, excuse_experts, find_flips, set_tokens_aside
from probe_tui.core.match.size_ratio import SAMPLED_TENSORS, nearest_factor, recorded_loss_scale, size_ratio
from probe_tui.core.match.updates import is_update
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Part, Slots

_PARTIAL_MISFIT = 0.25  # one of n partial results misses their sum by about sqrt(1 - 1/n)
_DEALT = "each run cuts its batch up in its own way"
_WEIGHTED = "each part of the batch weights its own loss"


def may_join(sides: Sides) -> bool:
    golden, test = sides
    blocks = golden + test
    if not (golden and test):
        return False
    if declares(blocks):
        return len(blocks) > 2
    has_values = all(block.slots.array.is_set.any() for block in blocks)
    if len(golden) == len(test) == 1:
        return has_values and any(block.first_rank_only for block in blocks)
    # Statistics cannot show how ranks hold a tensor, so they need a dump or a batch that tells.
    return counts_can_join([block.rank for block in golden], [block.rank for block in test]) and (
        has_values
        or any(is_update(block) or block.slots.placement.is_set.any() for block in blocks)
        or is_batch_split(*(parts.blocks for parts in parts_of(sides)))
    )


def has_other_micro_batches(sides: Sides) -> bool:
    golden, test = parts_of(sides)
    return golden.split.passes != test.split.passes


def join_ranks(steps: list[Sides], renames: Renames, shows_update: bool) -> list[Pairing] | None:
    """A pairing a step, or None if nothing suggests more than that a rank is missing.

    `shows_update` tells that both runs hold the gradients which the optimizer got.
    """
    collected = [collect(sides, renames) for sides in steps]
    tensors = [tensor for step in collected for tensor in step.tensors]
    for step in collected:
        _find_sample_order(step)
    families: dict[Hashable, list[DistributedTensor]] = {}
    for tensor in tensors:
        if tensor.placements:
            families.setdefault(tensor.family, []).append(tensor)
    # A name is decided across all its layers, since in the faulty layer a wrong guess looks right.
    votes = {key: vote(family) for key, family in families.items() if not family[0].golden[0].part}
    parallel = any(step.is_batch_split or step.is_declared for step in collected) or any(
        placement.name == "shard" or (placement != REPLICA and fit < FITS)
        for placement, fit in votes.values()
    )
    replicas = sum(fit < FITS or families[key][0].is_replicated for key, (_, fit) in votes.items())
    golden_ranks, test_ranks = map(len, steps[0])
    if not (parallel or (2 * replicas > len(votes) and test_ranks > golden_ranks)):
        return None
    if golden_ranks == test_ranks and not (collected[0].is_batch_split or collected[0].is_declared):
        _excuse_partial_sums(tensors, families, {key: fit for key, (_, fit) in votes.items()})
    for key, family in families.items():
        placement = votes[key][0] if key in votes else family[0].placements[0]
        for tensor in family:
            tensor.settle(placement)
    parts = (
        "rank counts" if golden_ranks != test_ranks or not collected[0].is_batch_split else "micro-batches"
    )
    notice = f"the runs have different {parts}: each row's note says how its parts were put together"
    first, *others = (_as_pairing(step, shows_update) for step in collected)
    if golden_ranks == test_ranks and collected[0].is_declared and not collected[0].is_batch_split:
        return [first, *others]
    return [replace(first, notices=[*first.notices, notice]), *others]


def _find_sample_order(step: Collected) -> None:
    sharded = [
        t
        for t in step.tensors
        if t.placements and t.placements[0].name == "shard" and not t.is_whole_everywhere
    ]
    if step.is_batch_split and sharded:
        placement = sharded[0].placements[0]
        golden, test = sharded[0].combined(placement)
        order = sample_order(golden, test, placement.axis)
        for tensor in sharded:
            tensor.order = order


def _excuse_partial_sums(
    tensors: list[DistributedTensor],
    families: dict[Hashable, list[DistributedTensor]],
    fits: dict[Hashable, float],
) -> None:
    """Seen from rank 0 alone, a partial sum is far off in every layer, yet what follows it can agree."""
    suspected = {
        tensor.family
        for tensor, following in zip(tensors, tensors[1:], strict=False)  # noqa: RUF007
        if tensor.placements == following.placements == (REPLICA,)
        and fits[tensor.family] > _PARTIAL_MISFIT
        and following.misfit(REPLICA) < FITS
    }
    for key in suspected:
        for tensor in families[key]:
            tensor.row.excused = True
            tensor.row.note = "taken as a partial sum, which cannot be judged from rank 0 alone"


def _as_pairing(step: Collected, shows_update: bool) -> Pairing:
    pairing, rows = step.pairing, step.rows
    golden, test = [row.golden for row in rows], [row.test for row in rows]
    pairs = pairing.pairs.copy()
    pairs.golden, pairs.test = (
        indices_of(np.array([slot is not None for slot in side], bool)) for side in (golden, test)
    )
    for at, row in enumerate(rows):
        pairs.excused[at], pairs.note[at], pairs.views[at] = row.excused, row.note, row.views
        if row.replicas_differ:
            pairs.found[at] = replace(pairs.found[at] or Found(), replicas_differ=True)
        if row.golden and row.test and row.golden.part >= Part.BEFORE and row.golden.shape != row.test.shape:
            pairs.excused[at], pairs.note[at] = True, "its shards do not say where they belong"
        elif (
            step.is_batch_split
            and row.golden
            and row.golden.gradient
            and row.golden.shape == ()
            and not row.is_sum
        ):
            pairs.excused[at], pairs.note[at] = True, _WEIGHTED
    if step.is_batch_split:
        start = model_start(pairing.golden_calls.have(MODULE), pairing.calls.parent)
        is_dealing = (pairs.call >= 0) & (pairs.call < start) & (not is_update(pairing.golden_block))
        pairs.excused[is_dealing], pairs.note[is_dealing] = True, _DEALT
    pairing = replace(
        pairing,
        golden_block=replace(pairing.golden_block, slots=Slots.of(list(filter(None, golden)))),
        test_block=replace(pairing.test_block, slots=Slots.of(list(filter(None, test)))),
        pairs=pairs,
        split=step.splits[1],
    )
    if step.is_batch_split:
        pairing = replace(
            excuse_experts(pairing, SPLIT_EXPERTS), factor=_gradient_factors(step, shows_update)
        )
    return set_tokens_aside(excuse_experts(pairing), flips) if (flips := find_flips(pairing)) else pairing


def _gradient_factors(step: Collected, shows_update: bool) -> Array:
    """By row: what test / golden should be, since each part takes the mean of its own samples.

    The ranks' gradients are averaged afterwards. Those of micro-batches seldom are, so a loss that is not
    divided by their number is accepted only where the optimizer's gradients can vouch for it.
    """
    golden, test = step.splits
    ranks, passes = test.ranks / golden.ranks, test.passes / golden.passes if shows_update else 1.0
    scales = [
        recorded_loss_scale(block) or 1.0 for block in (step.pairing.golden_block, step.pairing.test_block)
    ]
    factors = np.ones(len(step.rows))
    for is_sum, allowed in ((False, (1.0, ranks, passes, ranks * passes)), (True, (1.0, passes))):
        chosen = {
            at: (row.golden, row.test)
            for at, row in enumerate(step.rows)
            if row.golden
            and row.test
            and row.golden.gradient
            and (row.is_sum if is_sum else row.is_sharded and not row.is_sum)
        }
        ratio = size_ratio(list(chosen.values())[:SAMPLED_TENSORS]) * scales[0] / scales[1]
        factors[list(chosen)] = nearest_factor(ratio, allowed) or 1.0
    return factors
