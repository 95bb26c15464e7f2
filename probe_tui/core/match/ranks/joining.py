"""Pairs the ranks of one run with another number of ranks in the other."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from probe_tui.core.match.blocks import pair_with_renamed
from probe_tui.core.match.pairing import Pairing, indices_of
from probe_tui.core.match.ranks.counts import counts_can_join
from probe_tui.core.match.ranks.distributed import DistributedTensor, JoinedRow
from probe_tui.core.match.ranks.gathering import Copies, gather_ranks
from probe_tui.core.match.ranks.placements import REPLICA, Placement
from probe_tui.core.match.renaming import renamed
from probe_tui.core.measure.scalars import measure_scalars
from probe_tui.core.table.columns import SIDES
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Role, Slot, Slots

Sides = tuple[list[Block], list[Block]]  # one step's blocks, by rank

FITS = 0.1  # a wrong way of joining is off by 0.5 or more; a right one by rounding and earlier faults
_FAR_BETTER = 3
_VOTERS = 12  # layers asked about one name
_PARTIAL_MISFIT = 0.25  # one of n partial results misses their sum by about sqrt(1 - 1/n)


def may_join(sides: Sides) -> bool:
    golden, test = sides
    blocks = golden + test
    if not (golden and test and all(block.slots.array.is_set.any() for block in blocks)):
        return False
    if len(golden) == len(test) == 1:
        return any(block.first_rank_only for block in blocks)
    return counts_can_join([block.rank for block in golden], [block.rank for block in test])


def join_ranks(steps: list[Sides], renames: Renames) -> list[Pairing] | None:
    """A pairing a step, or None if nothing suggests more than that a rank is missing."""
    collected = []
    tensors: list[DistributedTensor] = []
    for sides in steps:
        pairing, rows, found = _collect_ranks(sides, renames)
        collected.append((pairing, rows))
        tensors += found
    families: dict[Hashable, list[DistributedTensor]] = {}
    for tensor in tensors:
        if tensor.placements:
            families.setdefault(tensor.family, []).append(tensor)
    # A name is decided across all its layers, since in the faulty layer a wrong guess looks right.
    votes = {key: _vote(family) for key, family in families.items()}
    parallel = any(
        placement.name == "shard" or (placement != REPLICA and fit < FITS)
        for placement, fit in votes.values()
    )
    replicas = sum(fit < FITS or families[key][0].is_replicated for key, (_, fit) in votes.items())
    golden_ranks, test_ranks = map(len, steps[0])
    if not (parallel or (2 * replicas > len(votes) and test_ranks > golden_ranks)):
        return None
    if golden_ranks == test_ranks:
        _excuse_partial_sums(tensors, families, {key: fit for key, (_, fit) in votes.items()})
    for key, family in families.items():
        for tensor in family:
            tensor.settle(votes[key][0])
    notice = "the runs have different rank counts: each row's note says how its ranks were put together"
    first, *others = (_with_rows(pairing, rows) for pairing, rows in collected)
    return [replace(first, notices=[notice]), *others]


def _vote(family: list[DistributedTensor]) -> tuple[Placement, float]:
    """The way that fits best over all layers, and its misfit in the layer where it fits best."""
    voters = family[:: math.ceil(len(family) / _VOTERS)]
    best, *challengers = family[0].placements
    least = np.array([tensor.misfit(best) for tensor in voters])
    for placement in challengers:
        if _beats(misfits := np.array([tensor.misfit(placement) for tensor in voters]), least):
            best, least = placement, misfits
    return best, float(np.fmin.reduce(least))


def _beats(challenger: Array, plainer: Array) -> bool:
    """The plainer way keeps every layer that it fits, unless the other fits it far better."""
    wins = (challenger < FITS) & (_FAR_BETTER * challenger < plainer)
    losses = (plainer < FITS) & ~wins
    if wins.any() or losses.any():
        return bool(wins.sum() > losses.sum())
    return bool(np.nansum(challenger) < 0.7 * np.nansum(plainer))  # an earlier fault has reached every layer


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


def _collect_ranks(
    sides: Sides, renames: Renames
) -> tuple[Pairing, list[JoinedRow], list[DistributedTensor]]:
    """The pairing of each side's first rank, its rows, and those of them that may be put together."""
    golden, golden_copies = gather_ranks(sides[0])
    # Renamed first, since a rule may be what gives the shards of one tensor one name.
    test, test_copies = gather_ranks([renamed(block, renames) for block in sides[1]])
    pairing = pair_with_renamed(
        replace(golden, rank=golden.rank if len(sides[0]) == len(sides[1]) else None), test, renames
    )
    hidden_ranks = golden.first_rank_only or test.first_rank_only
    pairs, calls = pairing.pairs, list(pairing.golden_calls)
    rows, tensors = [], []
    for at, (ours, theirs, call) in enumerate(
        zip(*(c.tolist() for c in (pairs.golden, pairs.test, pairs.call)), strict=True)
    ):
        golden_slot, test_slot = (
            pairing.golden[at] if ours >= 0 else None,
            pairing.test[at] if theirs >= 0 else None,
        )
        rows.append(row := JoinedRow(golden_slot, test_slot, pairs.excused[at], pairs.note[at]))
        if ours < 0 or theirs < 0:
            continue
        copies = (
            golden_copies.get(ours, []),
            test_copies.get(theirs, []),
        )  # a stand-in for a damaged file has none
        held = [list(filter(None, side)) for side in copies]
        if problems := list(_flaws(row, copies)):
            side, stand_in, row.note = problems[0]
            setattr(row, side, stand_in)
        elif all(slot.array is not None and slot.keys is None for side in held for slot in side):
            tensors.append(
                DistributedTensor(row, calls[call] if call >= 0 else None, held[0], held[1], hidden_ranks)
            )
        else:
            _settle_without_values(row, held[0], held[1])
    return pairing, rows, tensors


def _with_rows(pairing: Pairing, rows: list[JoinedRow]) -> Pairing:
    golden, test = [row.golden for row in rows], [row.test for row in rows]
    pairs = pairing.pairs.copy()
    pairs.golden, pairs.test = (
        indices_of(np.array([slot is not None for slot in side], bool)) for side in (golden, test)
    )
    for at, row in enumerate(rows):
        pairs.excused[at], pairs.note[at], pairs.views[at] = row.excused, row.note, row.views
    return replace(
        pairing,
        golden_block=replace(pairing.golden_block, slots=Slots.of(list(filter(None, golden)))),
        test_block=replace(pairing.test_block, slots=Slots.of(list(filter(None, test)))),
        pairs=pairs,
    )


def _flaws(row: JoinedRow, copies: tuple[Copies, Copies]) -> Iterator[tuple[str, Slot | None, str]]:
    """Each side that cannot be put together, with what stands in for it and a note."""
    for side, first, slots in zip(SIDES, (row.golden, row.test), copies, strict=True):
        if damaged := next((slot for slot in (first, *slots) if slot and slot.problem), None):
            yield side, damaged, ""
        elif None in slots:
            yield side, None, f"the {side} run's rank {slots.index(None)} lacks it"


def _scalar_error(golden: Slot, test: Slot) -> float:
    return float(measure_scalars(golden.scalar, test.scalar, None).get("measured_error", math.inf))


def _settle_without_values(row: JoinedRow, golden: list[Slot], test: list[Slot]) -> None:
    if golden[0].scalar is not None:
        row.golden, row.test = max(product(golden, test), key=lambda sides: _scalar_error(*sides))
        if row.golden.role == Role.ARGUMENT and type(row.golden.scalar) in (int, str):
            row.excused = True  # a size or an offset
    elif _ranks_differ(Slots.of(max(golden, test, key=len))):
        row.excused, row.note = True, "its ranks differ, and without values they cannot be put together"


def _ranks_differ(copies: Slots) -> bool:
    figures = digest(slice(None), copies.shape.codes, copies.has_stats, *copies.stats.T)
    return bool((figures != figures[0]).any())
