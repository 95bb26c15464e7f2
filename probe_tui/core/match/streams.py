"""Which blocks of the two runs are paired with which, once they have been read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, zip_longest

from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.ranks.collecting import Sides
from probe_tui.core.match.ranks.declared import declares, obey_declarations
from probe_tui.core.match.ranks.every_copy import with_every_copy
from probe_tui.core.match.ranks.folding import fold_ranks
from probe_tui.core.match.ranks.joining import has_other_micro_batches, join_ranks, may_join
from probe_tui.core.match.repeats import Repeats
from probe_tui.core.match.updates import excuse_update_rows, is_update
from probe_tui.core.options import Options
from probe_tui.core.phrases import format_numbers
from probe_tui.parsers.model.blocks import Block


def pair_runs(
    golden: Iterable[Block], test: Iterable[Block], options: Options, is_one_rank: bool
) -> Iterator[Pairing]:
    """Within one rank there is nothing to put together, so a step can be paired as soon as it is read."""
    follows_port = False
    for pairing in (_pair_as_read if is_one_rank else _pair_all)(golden, test, options):
        yield excuse_update_rows(with_every_copy(pairing), follows_port)
        follows_port |= any(found and found.is_port for found in pairing.pairs.found[:1])


def _pair_as_read(golden: Iterable[Block], test: Iterable[Block], options: Options) -> Iterator[Pairing]:
    """For blocks of one rank. Each is freed once it is paired."""
    repeats = Repeats(options)
    waiting: list[dict[tuple[int | None, int], list[Block]]] = [{}, {}]
    accumulating: list[Sides] = []  # these wait until it is known whether both runs show their update
    shows_update = False
    for blocks in zip_longest(golden, test):
        for side, block in enumerate(blocks):
            if block is None:
                continue
            place = block.step, block.stage
            if not (partners := waiting[1 - side].get(place)):
                waiting[side].setdefault(place, []).append(block)
                continue
            ours, theirs = (partners.pop(0), block) if side else (block, partners.pop(0))
            (ours,), (theirs,) = obey_declarations(([ours], [theirs]), options.renames)
            shows_update |= is_update(ours)
            if has_other_micro_batches(([ours], [theirs])):
                accumulating.append(([ours], [theirs]))
            else:
                yield repeats.pair(ours, theirs)
    for sides in accumulating:
        yield from join_ranks([sides], options.renames, shows_update) or ()
    for side, by_place in enumerate(waiting):
        for block in chain.from_iterable(by_place.values()):
            yield repeats.pair(None, block) if side else repeats.pair(block, None)


def _pair_all(golden: Iterable[Block], test: Iterable[Block], options: Options) -> Iterator[Pairing]:
    """For blocks of any ranks, which may have to be put together."""
    steps: dict[tuple[int | None, int], Sides] = {}
    for side, blocks in enumerate((golden, test)):
        for block in sorted(blocks, key=lambda block: block.rank or 0):
            steps.setdefault((block.step, block.stage), ([], []))[side].append(block)
    steps = {key: obey_declarations(sides, options.renames) for key, sides in steps.items()}
    if options.ranks is None:
        steps = {key: fold_ranks(sides, options.renames) for key, sides in steps.items()}
    declared = {key for key, sides in steps.items() if declares(chain(*sides))}  # these tell what they lack
    most = [max((len(sides[side]) for sides in steps.values()), default=0) for side in range(2)]
    shows_update = any(all(sides) and is_update(sides[0][0]) for sides in steps.values())
    complete = [
        k for k, it in steps.items() if (list(map(len, it)) == most or k in declared) and may_join(it)
    ]
    if (
        options.ranks is None
        and complete
        and (joined := join_ranks([steps[k] for k in complete], options.renames, shows_update))
    ):
        for key in complete:
            del steps[key]
        if short := [k[0] for k, it in steps.items() if k[0] is not None and all(it) and k not in declared]:
            notice = f"step {format_numbers(short)}: a rank is missing, so nothing was put together"
            joined[0] = replace(joined[0], notices=[*joined[0].notices, notice])
        yield from joined
    repeats = Repeats(options)
    for key in list(steps):
        for golden_block, test_block in _by_rank(steps.pop(key)):
            if (
                golden_block
                and test_block
                and has_other_micro_batches(sides := ([golden_block], [test_block]))
            ):
                yield from join_ranks([sides], options.renames, shows_update) or ()
            else:
                yield repeats.pair(golden_block, test_block)


def _by_rank(sides: Sides) -> Iterator[tuple[Block | None, Block | None]]:
    placed: list[dict[tuple[int | None, int], Block]] = [{}, {}]
    for blocks, by_place in zip(sides, placed, strict=True):
        for block in blocks:
            repeat = 0
            while (block.rank, repeat) in by_place:
                repeat += 1
            by_place[block.rank, repeat] = block
    return ((placed[0].get(place), placed[1].get(place)) for place in placed[0] | placed[1])
