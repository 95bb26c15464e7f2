"""The rows of one step: each rank's weights, as the test, against another rank's, as golden."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.pairing import Found, Pairing, Pairs, indices_of
from probe_tui.core.match.replicas.likeness import Holders, equal_groups
from probe_tui.core.match.replicas.sharding import Sharding, find_shardings, is_running_statistic
from probe_tui.core.match.replicas.weights import Weights
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.slots import Slot, Slots

Step = Mapping[int, Weights]  # by rank

SHARDED = "taken for a shard, since the ranks differ in it from the first step on"
ALONE = "no other rank holds it"
RUNNING = "a running statistic, which each rank may have of its own"


class _Row(NamedTuple):
    golden: Slot | None
    test: Slot
    reference: int = -1  # golden's rank
    note: str = ""
    is_guess: bool = False


class RankRows(NamedTuple):
    pairing: Pairing
    reference: Array  # golden's rank in each row, or -1


def by_weight(step: Step) -> dict[str, dict[int, Slot]]:
    weights: defaultdict[str, dict[int, Slot]] = defaultdict(dict)
    for rank in sorted(step):
        for name, slot in step[rank].by_name.items():
            weights[name][rank] = slot
    return weights


class ReplicaPairer:
    """`first` is the run's first step."""

    def __init__(self, first: Step) -> None:
        self._shardings = find_shardings(_readable(by_weight(first)))

    def pair(self, number: int | None, stage: int, step: Step) -> Iterator[RankRows]:
        weights = by_weight(step)
        readable = _readable(weights)
        # For a weight or a rank that the first step lacks, this step is the first.
        is_new = any(not self._knows(name, holders) for name, holders in readable.items())
        own = find_shardings(readable) if is_new else {}
        rows = {rank: [_Row(None, slot) for slot in step[rank].damaged] for rank in sorted(step)}
        for name, holders in weights.items():
            known = self._shardings if self._knows(name, readable.get(name, {})) else own
            for rank, row in _rows(name, holders, readable.get(name, {}), known.get(name)):
                rows[rank].append(row)
        for rank, own_rows in rows.items():
            if own_rows:
                yield _rank_rows(Block(number, rank, stage=stage, resolution=step[rank].resolution), own_rows)

    def _knows(self, name: str, holders: Holders) -> bool:
        if is_running_statistic(name) or len(holders) < 2:
            return True
        groups = self._shardings[name].replicas if name in self._shardings else []
        return holders.keys() <= {rank for group in groups for rank in group}


def _readable(weights: Mapping[str, Holders]) -> dict[str, Holders]:
    sound = ((name, {r: s for r, s in holders.items() if not s.problem}) for name, holders in weights.items())
    return {name: holders for name, holders in sound if holders}


def _rows(
    name: str, holders: Holders, readable: Holders, sharding: Sharding | None
) -> Iterator[tuple[int, _Row]]:
    yield from ((rank, _Row(None, slot)) for rank, slot in holders.items() if slot.problem)
    if len(readable) < 2 or (sharding is None and not is_running_statistic(name)):
        yield from ((rank, _unjudged(slot, ALONE)) for rank, slot in readable.items())
        return
    if sharding is None:
        first, *others = readable
        yield from ((rank, _Row(readable[first], readable[rank], first, RUNNING)) for rank in others)
        return
    references, judged = list[int](), set[int]()
    for is_guess, groups in ((False, sharding.replicas), (True, sharding.guesses)):
        for group in groups:
            # Of ranks that are sure to agree, one stands for all in a guess.
            held = {rank: readable[rank] for rank in group if rank in (references if is_guess else readable)}
            if not held:
                continue
            reference = _most_common(held)
            references += [reference] * (not is_guess)
            judged.update(held if len(held) > 1 else ())
            for rank in held.keys() - {reference}:
                yield rank, _Row(held[reference], held[rank], reference, is_guess=is_guess)
    # One row says so for all ranks. The last rank has rows anyway, unlike the first.
    for rank in sorted(readable.keys() - judged)[-1:]:
        is_sharded = all(group == [rank] for group in sharding.replicas if rank in group)
        yield rank, _unjudged(readable[rank], SHARDED if is_sharded else ALONE)


def _most_common(holders: Holders) -> int:
    """The first rank of the largest group that agrees, so that the odd ranks are those that fail."""
    return min(holders) if len(holders) < 3 else max(equal_groups(holders), key=len)[0]


def _unjudged(slot: Slot, why: str) -> _Row:
    return _Row(None, replace(slot, array=None, signs=None), note=why)


def _rank_rows(block: Block, rows: list[_Row]) -> RankRows:
    golden = replace(block, slots=Slots.of([row.golden for row in rows if row.golden]))
    test = replace(block, slots=Slots.of([row.test for row in rows]))
    pairs = Pairs.of(indices_of(np.array([row.golden is not None for row in rows])), np.arange(len(rows)))
    for at, row in enumerate(rows):
        pairs.note[at] = row.note
        pairs.found[at] = Found(is_guess=True) if row.is_guess else None
    return RankRows(Pairing(golden, test, pairs), np.array([row.reference for row in rows]))
