"""Finds each tensor of one run on all of its ranks."""

from dataclasses import replace

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.slots import Slot

Copies = list[Slot | None]  # by rank


def gather_ranks(blocks: list[Block]) -> tuple[Block, dict[int, Copies]]:
    """Rank 0's block with what only later ranks hold added, and the copies of each of its slots."""
    merged = blocks[0]
    copies: list[Copies] = [[slot] for slot in merged.slots]
    for rank, block in enumerate(blocks[1:], 1):
        pairing = pair_blocks(merged, block, Renames())
        pairs, extras = pairing.pairs, []
        for row, (ours, theirs) in enumerate(zip(pairs.golden.tolist(), pairs.test.tolist(), strict=True)):
            slot = pairing.test[row] if theirs >= 0 else None
            if 0 <= ours < len(merged.slots):
                copies[ours].append(slot)
            elif slot is not None and not (pairs.excused[row] and merged.is_trace):
                extras.append(replace(slot, call=-1, key=None if merged.is_trace else slot.key))
                copies.append([*[None] * rank, extras[-1]])
        merged = merged.with_more(extras)
    # Where most tensors live on one rank each, as in a pipeline, the other ranks do not lack them.
    holders = [[rank for rank, slot in enumerate(by_rank) if slot] for by_rank in copies]
    lone = {at: ranks[0] for at, ranks in enumerate(holders) if len(ranks) == 1}
    if 2 * len(lone) > len(copies) and len(set(lone.values())) == len(blocks) and not merged.is_trace:
        for at, rank in lone.items():
            copies[at] = [copies[at][rank]]
    return merged, dict(enumerate(copies))
