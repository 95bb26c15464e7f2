"""Pairs the first part of each run, and finds each row's tensor in all the other parts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.blocks import pair_with_renamed
from probe_tui.core.match.pairing import Pairing, Split
from probe_tui.core.match.ranks.batches import is_batch_split
from probe_tui.core.match.ranks.distributed import DistributedTensor, JoinedRow
from probe_tui.core.match.ranks.gathering import Copies, gather_ranks
from probe_tui.core.match.ranks.micro_batches import pass_starts, split_passes
from probe_tui.core.match.ranks.placements import SUM
from probe_tui.core.match.ranks.wholes import as_declared, whole_slot
from probe_tui.core.match.renaming import renamed
from probe_tui.core.match.size_ratio import recorded_loss_scale
from probe_tui.core.measure.scalars import measure_scalars
from probe_tui.core.table.columns import SIDES
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import PARAMETER_GRADIENTS
from probe_tui.parsers.model.digests import digest
from probe_tui.parsers.model.dtypes import is_integer
from probe_tui.parsers.model.slots import Role, Slot, Slots

Sides = tuple[list[Block], list[Block]]  # one step's blocks, by rank
_JOINING = 1e-6  # integers must be equal, but their joined mean and norm are rounded


class Parts(NamedTuple):
    """Of one run's step."""

    blocks: list[Block]  # by rank, and then by micro-batch
    split: Split


@dataclass
class Collected:
    pairing: Pairing  # of each side's first part
    splits: tuple[Split, Split]
    is_batch_split: bool
    is_declared: bool = False  # the dump itself says how some tensor is spread
    rows: list[JoinedRow] = field(default_factory=list)
    tensors: list[DistributedTensor] = field(default_factory=list)  # the rows that have values to join


def parts_of(sides: Sides) -> tuple[Parts, Parts]:
    """Micro-batches count only where the runs have different numbers of them."""
    counts = [{len(pass_starts(block)) for block in side} for side in sides]
    if counts[0] != counts[1] and len(counts[0]) == len(counts[1]) == 1:
        golden, test = (
            Parts([part for block in side for part in split_passes(block)], Split(len(side), min(count)))
            for side, count in zip(sides, counts, strict=True)
        )
        if len(golden.blocks) == len(test.blocks) or is_batch_split(golden.blocks, test.blocks):
            return golden, test
    return Parts(sides[0], Split(len(sides[0]))), Parts(sides[1], Split(len(sides[1])))


def collect(sides: Sides, renames: Renames) -> Collected:
    ours, theirs = parts_of(sides)
    golden, golden_copies = gather_ranks(ours.blocks)
    # Renamed first, since a rule may be what gives the shards of one tensor one name.
    test, test_copies = gather_ranks([renamed(block, renames) for block in theirs.blocks])
    pairing = pair_with_renamed(
        replace(golden, rank=golden.rank if len(sides[0]) == len(sides[1]) else None), test, renames
    )
    is_split = ours.split.passes != theirs.split.passes or is_batch_split(ours.blocks, theirs.blocks)
    is_declared = any(block.slots.spread.is_set.any() for block in (golden, test))
    found = Collected(pairing, (ours.split, theirs.split), is_split, is_declared)
    hidden_ranks = golden.first_rank_only or test.first_rank_only
    loss_scale = (recorded_loss_scale(test) or 1.0) / (recorded_loss_scale(golden) or 1.0)
    pairs, calls = pairing.pairs, list(pairing.golden_calls)
    for at, (first, second, number) in enumerate(
        zip(*(column.tolist() for column in (pairs.golden, pairs.test, pairs.call)), strict=True)
    ):
        golden_slot, test_slot = (
            pairing.golden[at] if first >= 0 else None,
            pairing.test[at] if second >= 0 else None,
        )
        found.rows.append(row := JoinedRow(golden_slot, test_slot, pairs.excused[at], pairs.note[at]))
        if first < 0 or second < 0:
            continue
        call = calls[number] if number >= 0 else None
        row.is_sum = call is not None and bool(call.traits & PARAMETER_GRADIENTS)
        copies = (  # a stand-in for a damaged file has none
            _by_rank(golden_copies.get(first, []), ours.split.passes, row),
            _by_rank(test_copies.get(second, []), theirs.split.passes, row),
        )
        if row.golden and row.golden.spread and row.test and row.test.spread:
            continue
        held = [list(filter(None, side)) for side in copies]
        if is_declared and len(held[0]) == len(held[1]):  # the code may dump on some ranks only
            copies = [*held[0]], [*held[1]]
        if is_split and _only_some_get_it(row, (golden_copies.get(first, []), test_copies.get(second, []))):
            row.excused, row.note = True, "only some parts of the batch get this input"
            continue
        if problems := list(_flaws(row, copies)):
            side, stand_in, row.note = problems[0]
            setattr(row, side, stand_in)
            continue
        for index, slots in enumerate(held):
            if slots[0].placement and (declared := as_declared(slots)):
                held[index], row.note, found.is_declared = declared[0], declared[1] or row.note, True
        row.golden, row.test = held[0][0], held[1][0]
        tensor = DistributedTensor(
            row,
            call,
            held[0],
            held[1],
            hidden_ranks,
            loss_scale if row.golden.gradient else 1.0,
            theirs.split.passes,
            is_split and len(held[0]) == len(held[1]) > 1,
        )
        if all(slot.array is not None and slot.keys is None for side in held for slot in side):
            found.tensors.append(tensor)
        else:
            _settle_without_values(tensor, is_split)
    return found


def _by_rank(copies: Copies, passes: int, row: JoinedRow) -> Copies:
    """A rank has each weight once, and adds its gradients up. Other tensors keep a copy for each pass."""
    if copies and copies[0] and copies[0].spread:  # it has been put together
        return copies[:1]
    if passes == 1:
        return copies
    found: Copies = []
    for start in range(0, len(copies), passes):
        held = list(filter(None, copies[start : start + passes]))
        if not held or any(slot.problem for slot in held):
            found += held or [None]
        elif row.is_sum:
            found.append(whole_slot(held, SUM))
            row.note = f"taken as the sum of {len(held)} micro-batches"
        else:
            found += held[:1] if held[0].role == Role.PARAMETER else held
    return found


def _only_some_get_it(row: JoinedRow, copies: tuple[Copies, Copies]) -> bool:
    """A model may make no mask for samples without padding."""
    slots = [*copies[0], *copies[1]]
    is_input = row.golden is not None and row.golden.role == Role.INPUT and not row.golden.gradient
    return is_input and None in slots and not any(slot and slot.problem for slot in slots)


def _flaws(row: JoinedRow, copies: tuple[Copies, Copies]) -> Iterator[tuple[str, Slot | None, str]]:
    """Each side that cannot be put together, with what stands in for it and a note."""
    for side, first, slots in zip(SIDES, (row.golden, row.test), copies, strict=True):
        if damaged := next((slot for slot in (first, *slots) if slot and slot.problem), None):
            yield side, damaged, ""
        elif None in slots:
            yield side, None, f"the {side} run's rank {slots.index(None)} lacks it"


def _scalar_error(golden: Slot, test: Slot) -> float:
    return float(measure_scalars(golden.scalar, test.scalar, None).get("measured_error", math.inf))


def _settle_without_values(tensor: DistributedTensor, is_batch_split: bool) -> None:
    row, golden, test = tensor.row, tensor.golden, tensor.test
    if golden[0].scalar is not None:
        row.golden, row.test = max(product(golden, test), key=lambda sides: _scalar_error(*sides))
        if row.golden.role == Role.ARGUMENT and type(row.golden.scalar) in (int, str):
            row.excused = True  # a size or an offset
        elif row.golden.role == Role.OUTPUT and is_batch_split:  # such as each part's own loss
            candidates = [(row.golden, row.test), *product(_totals(golden), _totals(test))]
            row.golden, row.test = min(candidates, key=lambda sides: _scalar_error(*sides))
    elif tensor.placements and (placement := tensor.placements[0]).name == "shard" and is_batch_split:
        row.golden, row.test = whole_slot(golden, placement), whole_slot(test, placement)
        row.note, row.is_sharded = placement.describe(max(len(golden), len(test))), True
        ours, theirs = row.golden.stats, row.test.stats
        if (
            is_integer(row.golden.dtype)
            and ours
            and theirs
            and np.allclose(ours[2:4], theirs[2:4], _JOINING, 0)
        ):
            row.test = replace(row.test, stats=theirs._replace(mean=ours.mean, norm=ours.norm))
    elif tensor.is_whole_everywhere:
        row.golden, row.test = max(product(golden, test), key=lambda sides: _statistics_gap(*sides))
        row.replicas_differ = _ranks_differ(Slots.of(test))
    elif _ranks_differ(Slots.of(max(golden, test, key=len))):
        row.excused, row.note = True, "its ranks differ, and without values they cannot be put together"


def _totals(slots: Sequence[Slot]) -> list[Slot]:
    numbers = [slot.scalar for slot in slots if isinstance(slot.scalar, float)]
    totals = (sum(numbers), sum(numbers) / len(slots)) if len(numbers) == len(slots) else ()
    return [replace(slots[0], scalar=total) for total in totals]


def _statistics_gap(golden: Slot, test: Slot) -> float:
    if golden.stats is None or test.stats is None:
        return 0.0
    return float(np.nansum(np.abs(np.subtract(golden.stats[:4], test.stats[:4])))) + test.stats.nonfinite


def _ranks_differ(copies: Slots) -> bool:
    figures = digest(slice(None), copies.shape.codes, copies.has_stats, *copies.stats.T)
    return bool((figures != figures[0]).any())
