"""Which blocks of the two runs are paired with which, once they have been read."""

from collections.abc import Iterator

from probe_tui.core.options import Options, format_numbers
from probe_tui.core.pair import Pairing
from probe_tui.core.pair.repeats import Repeats
from probe_tui.core.shards.join import Sides, join_ranks, may_join
from probe_tui.parsers.records import Block


def pair_all(golden: list[Block], test: list[Block], options: Options) -> Iterator[Pairing]:
    """Empties both lists, so that each block is freed once it is paired."""
    steps: dict[tuple[int | None, int], Sides] = {}
    for side, blocks in enumerate((golden, test)):
        for block in sorted(blocks, key=lambda block: block.rank or 0):
            steps.setdefault((block.step, block.stage), ([], []))[side].append(block)
    # Repeated steps share their calls, which must be renamed only once.
    for block in {id(block.outline or block): block for block in test}.values():
        options.renames.apply(block)
    most = [max((len(sides[side]) for sides in steps.values()), default=0) for side in range(2)]
    golden.clear()
    test.clear()

    complete = [key for key, sides in steps.items() if list(map(len, sides)) == most and may_join(sides)]
    if (
        options.ranks is None
        and complete
        and (joined := join_ranks([steps[k] for k in complete], options.renames))
    ):
        for key in complete:
            del steps[key]
        if short := [step for (step, _), sides in steps.items() if step is not None and all(sides)]:
            joined[0].notices.append(
                f"step {format_numbers(short)}: a rank is missing, so nothing was put together"
            )
        yield from joined
    repeats = Repeats(options.renames)
    for key in list(steps):
        for golden_block, test_block in _by_rank(steps.pop(key)):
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
