"""Pairs the ranks of one run with another number of ranks in the other."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.pairing import Pair, Pairing
from probe_tui.core.match.ranks.counts import counts_can_join
from probe_tui.core.match.ranks.distributed import DistributedTensor
from probe_tui.core.match.ranks.placements import REPLICA, Placement
from probe_tui.core.measure.scalars import measure_scalars
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Block, Role, Slot

Sides = tuple[list[Block], list[Block]]  # one step's blocks, by rank

FITS = 0.1  # a wrong way of joining is off by 0.5 or more; a right one by rounding and earlier faults
_FAR_BETTER = 3
_VOTERS = 12  # layers asked about one name
_PARTIAL_MISFIT = 0.25  # one of n partial results misses their sum by about sqrt(1 - 1/n)


def may_join(sides: Sides) -> bool:
    golden, test = sides
    blocks = golden + test
    if not (golden and test and all(any(record.array for record in block.records) for block in blocks)):
        return False
    if len(golden) == len(test) == 1:
        return any(block.first_rank_only for block in blocks)
    return counts_can_join([block.rank for block in golden], [block.rank for block in test])


def join_ranks(steps: list[Sides], renames: Renames) -> list[Pairing] | None:
    """A pairing a step, or None if nothing suggests more than that a rank is missing."""
    pairings = []
    spreads: list[DistributedTensor] = []
    for sides in steps:
        pairing, found = _spread_out(sides, renames)
        pairings.append(pairing)
        spreads += found
    families: dict[Hashable, list[DistributedTensor]] = {}
    for spread in spreads:
        if spread.ways:
            families.setdefault(spread.family, []).append(spread)
    # A name is decided across all its layers, since in the faulty layer a wrong guess looks right.
    votes = {key: _vote(family) for key, family in families.items()}
    parallel = any(way.name == "shard" or (way != REPLICA and fit < FITS) for way, fit in votes.values())
    replicas = sum(fit < FITS or families[key][0].is_replicated for key, (_, fit) in votes.items())
    golden_ranks, test_ranks = map(len, steps[0])
    if not (parallel or (2 * replicas > len(votes) and test_ranks > golden_ranks)):
        return None
    if golden_ranks == test_ranks:
        _excuse_partial_sums(spreads, families, {key: fit for key, (_, fit) in votes.items()})
    for key, family in families.items():
        for spread in family:
            spread.settle(votes[key][0])
    notice = "the runs have different rank counts: each row's note says how its ranks were put together"
    pairings[0].notices.append(notice)
    return pairings


def _vote(family: list[DistributedTensor]) -> tuple[Placement, float]:
    """The way that fits best over all layers, and its misfit in the layer where it fits best."""
    voters = family[:: math.ceil(len(family) / _VOTERS)]
    best, *challengers = family[0].ways
    least = np.array([spread.misfit(best) for spread in voters])
    for way in challengers:
        if _beats(misfits := np.array([spread.misfit(way) for spread in voters]), least):
            best, least = way, misfits
    return best, float(np.fmin.reduce(least))


def _beats(challenger: Array, plainer: Array) -> bool:
    """The plainer way keeps every layer that it fits, unless the other fits it far better."""
    wins = (challenger < FITS) & (_FAR_BETTER * challenger < plainer)
    losses = (plainer < FITS) & ~wins
    if wins.any() or losses.any():
        return bool(wins.sum() > losses.sum())
    return bool(np.nansum(challenger) < 0.7 * np.nansum(plainer))  # an earlier fault spoilt every layer


def _excuse_partial_sums(
    spreads: list[DistributedTensor],
    families: dict[Hashable, list[DistributedTensor]],
    fits: dict[Hashable, float],
) -> None:
    """Seen from rank 0 alone, a partial sum is far off in every layer, yet what follows it can agree."""
    suspected = {
        spread.family
        for spread, following in zip(spreads, spreads[1:], strict=False)  # noqa: RUF007
        if spread.ways == following.ways == (REPLICA,)
        and fits[spread.family] > _PARTIAL_MISFIT
        and following.misfit(REPLICA) < FITS
    }
    for key in suspected:
        for spread in families[key]:
            spread.pair.excused = True
            spread.pair.note = "taken as a partial sum, which cannot be judged from rank 0 alone"


def _spread_out(sides: Sides, renames: Renames) -> tuple[Pairing, list[DistributedTensor]]:
    (golden, golden_copies), (test, test_copies) = map(_gather, sides)
    pairing = pair_blocks(golden, test, renames)
    pairing.rank = golden.rank if len(sides[0]) == len(sides[1]) else None
    hidden_ranks = any(block.first_rank_only for block in (golden, test))
    spreads = []
    for pair in pairing.pairs:
        if pair.golden is None or pair.test is None:
            continue
        copies = golden_copies[id(pair.golden)], test_copies[id(pair.test)]
        held = [[record for record in side if record is not None] for side in copies]
        if problems := list(_flaws(pair, copies)):
            side, stand_in, pair.note = problems[0]
            setattr(pair, side, stand_in)
        elif all(record.array is not None and record.keys is None for side in held for record in side):
            call = pairing.calls[pair.call].golden if pair.call >= 0 else None
            spreads.append(DistributedTensor(pair, call, held[0], held[1], hidden_ranks))
        else:
            _settle_without_values(pair, held[0], held[1])
    return pairing, spreads


def _gather(blocks: list[Block]) -> tuple[Block, dict[int, list[Slot | None]]]:
    """Rank 0's block with what only later ranks hold added, and every record's copies by rank."""
    merged = replace(blocks[0], records=list(blocks[0].records))
    copies: dict[int, list[Slot | None]] = {id(record): [record] for record in merged.records}
    for rank, block in enumerate(blocks[1:], 1):
        for pair in pair_blocks(merged, block, Renames()).pairs:
            if pair.golden is not None and id(pair.golden) in copies:
                copies[id(pair.golden)].append(pair.test)
            elif pair.test is not None and not (pair.excused and merged.is_trace):
                merged.records.append(
                    extra := replace(pair.test, call=-1, key=None if merged.is_trace else pair.test.key)
                )
                copies[id(extra)] = [*[None] * rank, extra]
    # Where most tensors live on one rank each, as in a pipeline, the other ranks do not lack them.
    lone = {key: held for key, all_ in copies.items() if len(held := list(filter(None, all_))) == 1}
    holders = {copies[key].index(held[0]) for key, held in lone.items()}
    if 2 * len(lone) > len(copies) and len(holders) == len(blocks) and not merged.is_trace:
        copies.update({key: [*held] for key, held in lone.items()})
    return merged, _Copies(copies)


class _Copies(dict[int, list[Slot | None]]):
    def __missing__(self, key: int) -> list[Slot | None]:
        """A stand-in for a damaged file has no copies."""
        return []


def _flaws(pair: Pair, copies: tuple[list[Slot | None], ...]) -> Iterator[tuple[str, Slot | None, str]]:
    """Each side that cannot be put together, with what stands in for it and a note."""
    for side, records in zip(("golden", "test"), copies, strict=True):
        if damaged := next((r for r in (getattr(pair, side), *records) if r and r.problem), None):
            yield side, damaged, ""
        elif None in records:
            yield side, None, f"the {side} run's rank {records.index(None)} lacks it"


def _scalar_error(golden: Slot, test: Slot) -> float:
    return float(measure_scalars(golden, test, None).get("error", math.inf))


def _settle_without_values(pair: Pair, golden: list[Slot], test: list[Slot]) -> None:
    if golden[0].scalar is not None:
        pair.golden, pair.test = max(product(golden, test), key=lambda sides: _scalar_error(*sides))
        if pair.golden.role == Role.ARGUMENT and type(pair.golden.scalar) in (int, str):
            pair.excused = True  # a size or an offset
    elif len({(record.shape, record.stats) for record in max(golden, test, key=len)}) > 1:
        pair.excused, pair.note = True, "its ranks differ, and without values they cannot be put together"
