"""Takes out of names what does not belong to the model: a wrapper's prefix, and the file of a shard."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from probe_tui.core.match.names import without_file
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.match.renaming import renamed
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.patterns import Pattern

_WRAPPER = r"(?<![^./])(?:module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
_IS_WRAPPER = re.compile(_WRAPPER)


def unwrapped_traces(golden: Block, test: Block) -> tuple[Block, Block]:
    """Traces that were wrapped alike stay as they are."""
    ours, theirs = (
        set(_IS_WRAPPER.findall("./".join(block.calls.module.values) + ".")) for block in (golden, test)
    )
    if ours == theirs:
        return golden, test
    rule = Renames(patterns=[(Pattern(_WRAPPER, "a wrapper's prefix"), "")])
    return renamed(golden, rule), renamed(test, rule)


def pair_bare_names(pairing: Pairing) -> Pairing:
    """Pairs what two sets have left over, if the rest of its name is unique on both sides."""
    pairs = pairing.pairs
    if (pairs.golden >= 0).all() or (pairs.test >= 0).all():
        return pairing
    pairs = pairs.copy()
    blocks = pairing.golden_block, pairing.test_block
    for drops_file in (False, True):
        ours, theirs = (_bare_names(block, drops_file) for block in blocks)
        lone = {theirs.get(pairs.test[row]): row for row in np.flatnonzero(pairs.golden < 0).tolist()}
        lone.pop(None, None)
        for row in np.flatnonzero(pairs.test < 0).tolist():
            if (other := lone.get(ours.get(pairs.golden[row]))) is not None:
                pairs.test[row], pairs.test[other], pairs.excused[row] = pairs.test[other], -1, False
        pairs = pairs.without_empty()
    return replace(pairing, pairs=pairs)


def _bare_names(block: Block, drops_file: bool) -> dict[int, str]:
    """By slot. A damaged file stands for names that nobody knows."""
    keys, sources = block.slots.pairing_keys().tolist(), block.slots.source.tolist()
    names = [_IS_WRAPPER.sub("", key) for key in (map(without_file, keys, sources) if drops_file else keys)]
    counts = Counter(names)
    return {slot: name for slot, name in enumerate(names) if counts[name] == 1 and not name.endswith("/")}
