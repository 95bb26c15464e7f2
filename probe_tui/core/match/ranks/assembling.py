"""Makes the whole tensor of the shares that its ranks declare."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from probe_tui.core.match.ranks.placements import SUM, Placement
from probe_tui.core.match.ranks.wholes import whole_slot
from probe_tui.core.phrases import format_numbers
from probe_tui.core.views.base import with_length, with_span
from probe_tui.core.views.copies import Copies
from probe_tui.core.views.operations import cut, join
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import whole
from probe_tui.parsers.model.slots import Slot
from probe_tui.parsers.model.spreads import BATCH, TOKENS, Share, Spread


class Held(NamedTuple):
    ranks: tuple[int, ...]
    slot: Slot


class Assembled(NamedTuple):
    slot: Slot
    # If shares are missing: those that are there, as copies. A run that holds the same ones can meet them.
    partly: Slot | None = None


_Cells = dict[tuple[int, ...], list[Held]]  # the replicas of each combination of shares


def assemble(held: Sequence[Held]) -> Assembled:
    """A declaration that cannot be obeyed gives a slot with a problem."""
    if damaged := next((it.slot for it in held if it.slot.problem), None):
        return Assembled(damaged)
    first = next(it.slot for it in held if it.slot.spread)
    spread = _spread(first)
    try:
        if odd := next((it for it in held if _layout(it.slot) != _layout(first)), None):
            raise DumpError(f"rank {odd.ranks[0]} declares it otherwise")
        batches = _batches(held)
        cells = [_cells(batch) for batch in batches]
        if missing := next(filter(None, (_missing(it, spread) for it in cells)), ""):
            return Assembled(_refused(first, f"no rank holds the share of {missing}"), _in_place(held))
        wholes = [_replicas(it, spread) for it in cells]
        replicas = wholes[0] if len(wholes) == 1 else _joined_batches(wholes, spread)
    except DumpError as error:
        return Assembled(_refused(first, str(error)))
    note = spread.note or _note(spread, len(held), len(replicas), len(wholes))
    return Assembled(_as_copies(replicas, spread._replace(shares=(), data_rank=None, note=note)))


def _spread(slot: Slot) -> Spread:
    assert slot.spread is not None
    return slot.spread


def _layout(slot: Slot) -> object:
    """What all ranks must agree on."""
    return slot.spread and (
        slot.spread.axes,
        [it._replace(rank=0, sequences=()) for it in slot.spread.shares],
    )


def _refused(slot: Slot, cause: str) -> Slot:
    problem = f"`{_spread(slot).text}` cannot be obeyed: {cause}"
    return replace(slot, problem=problem, array=None, shape=None, spread=None)


def _batches(held: Sequence[Held]) -> list[list[Held]]:
    """Of the data-parallel ranks. One that got no request holds empty tensors."""
    batches: dict[int, list[Held]] = {}
    for it in held:
        batches.setdefault(_spread(it.slot).data_rank or 0, []).append(it)
    in_order = [batches[rank] for rank in sorted(batches)]
    return [batch for batch in in_order if any(math.prod(it.slot.shape or ()) for it in batch)] or in_order[
        :1
    ]


def _cells(held: Sequence[Held]) -> _Cells:
    cells: _Cells = {}
    for it in held:
        cells.setdefault(tuple(share.rank for share in _spread(it.slot).shares), []).append(it)
    return cells


def _missing(cells: _Cells, spread: Spread) -> str:
    # A size comes from the dump, and may be any number.
    places = product(*(range(min(share.size, len(cells) + 1)) for share in spread.shares))
    place = next((place for place in places if place not in cells), ())
    return " and ".join(f"{it.group} rank {at}" for it, at in zip(spread.shares, place, strict=False))


def _replicas(cells: _Cells, spread: Spread) -> list[Held]:
    """The cut that was made last is undone first."""
    for _ in spread.shares:
        lines: dict[tuple[int, ...], list[list[Held]]] = {}
        for place in sorted(cells):
            lines.setdefault(place[:-1], []).append(cells[place])
        cells = {
            place: [_undone(parts, _spread(parts[0].slot).shares[len(place)]) for parts in _across(line)]
            for place, line in lines.items()
        }
    return cells[()]


def _across(line: list[list[Held]]) -> Iterator[list[Held]]:
    """One replica of each part, until all have been used."""
    for number in range(max(map(len, line))):
        yield [replicas[number % len(replicas)] for replicas in line]


def _undone(parts: list[Held], share: Share) -> Held:
    slots = [part.slot for part in parts]
    shapes = [slot.shape or () for slot in slots]
    must_be_even = share.is_partial or share.is_zigzag or bool(share.sequences)
    if len({shape if must_be_even else with_length(shape, share.axis, 0) for shape in shapes}) > 1:
        raise DumpError(f"the ranks of {share.group} hold {' and '.join(str(list(it)) for it in shapes[:8])}")
    slot = whole_slot(slots, SUM if share.is_partial else Placement("shard", share.axis))
    if spans := list(_chunks(share, shapes[0][share.axis])):
        windows = (
            (slots[rank].array, with_span(whole(shapes[0]), share.axis, *span)) for rank, *span in spans
        )
        slot.array = join([cut(array, window) for array, window in windows if array], share.axis)
    return Held(tuple(rank for part in parts for rank in part.ranks), slot)


def _chunks(share: Share, length: int) -> Iterator[tuple[int, int, int]]:
    """The rank, start and stop of each piece of the whole, unless the shares simply follow each other."""
    if not (length and (share.is_zigzag or share.sequences)):
        return
    ranks, start, pieces = range(share.size), 0, share.size * (1 + share.is_zigzag)
    for sequence in share.sequences or (length * share.size,):
        chunk, rest = divmod(sequence, pieces)
        if rest or chunk < 0:
            raise DumpError(f"a sequence of {sequence} tokens has no {pieces} equal chunks")
        yield from ((rank, start, start + chunk) for rank in ranks)
        if share.is_zigzag:
            yield from ((rank, start + chunk, start + 2 * chunk) for rank in reversed(ranks))
        start += sequence // share.size
    if start > length:
        raise DumpError(f"its sequences have {start * share.size} tokens, and it has {length * share.size}")
    yield from ((rank, start, length) for rank in ranks if start < length)  # padding


def _joined_batches(wholes: list[list[Held]], spread: Spread) -> list[Held]:
    """A tensor without an axis for the samples should be the same for every batch."""
    axes = (at for name in (BATCH, TOKENS) for at, names in enumerate(spread.axes) if names[:1] == (name,))
    if (axis := next(axes, None)) is None:
        return [replica for replicas in wholes for replica in replicas]
    return [_undone(parts, Share("data parallelism", 0, len(parts), axis)) for parts in _across(wholes)]


def _note(spread: Spread, ranks: int, replicas: int, batches: int) -> str:
    words = []
    if spread.shares:
        words.append(
            f"put together from {math.prod(it.size for it in spread.shares)} ranks, as `{spread.text}`"
        )
    if any(it.is_zigzag and not it.sequences and spread.axes[it.axis] == (TOKENS,) for it in spread.shares):
        words.append("taken as one sequence, since the dump has no lengths")
    if batches > 1 and replicas < ranks:
        words.append(f"the batches of {batches} data-parallel ranks, one after the other")
    if replicas > 1 and not spread.shares:
        words.append("declared replicated" if spread.is_replicated else f"`{spread.text}` declares no cut")
    return ", ".join(words)


def _in_place(held: Sequence[Held]) -> Slot:
    spread = _spread(held[0].slot)
    shares = tuple(share for it in held for share in _spread(it.slot).shares)
    note = "compared share by share, since both runs lack the same ones"
    return _as_copies(held, spread._replace(shares=shares, is_replicated=False, note=note))


def _as_copies(replicas: Sequence[Held], spread: Spread) -> Slot:
    slot = replace(replicas[0].slot, spread=spread)
    if len(replicas) > 1:
        holders = [f"rank{'s' * (len(it.ranks) > 1)} {format_numbers(it.ranks)}" for it in replicas]
        arrays = [it.slot.array for it in replicas if it.slot.array]
        slot.array = Copies(arrays, holders, spread.is_replicated)
    return slot
