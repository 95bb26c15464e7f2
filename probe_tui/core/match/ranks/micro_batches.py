"""Takes a step that accumulates gradients apart, so that its passes can be put together as ranks are."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import CLIPS, MODULE, OPTIMIZES
from probe_tui.parsers.model.subsets import with_calls


def pass_starts(block: Block) -> list[int]:
    """A new pass begins after a backward pass, if the first module then runs again."""
    calls = block.calls
    is_backward = calls.forward >= 0
    if not is_backward.any():
        return [0]
    first = calls.signature.codes[(calls.have(MODULE) & ~is_backward).argmax()]
    again = np.flatnonzero((calls.signature.codes == first) & ~is_backward)
    backward_before = np.cumsum(is_backward)[again]
    is_new = (np.diff(backward_before, prepend=0) > 0) & (backward_before < is_backward.sum())
    # The ops inside that module end before it does.
    return [0, *(np.flatnonzero(is_backward)[backward_before[is_new] - 1] + 1).tolist()]


def split_passes(block: Block) -> list[Block]:
    """A block for each pass. The first also gets what follows the last, such as the optimizer's ops."""
    calls, starts = block.calls, pass_starts(block)
    # A key holds the call's number within the step. Here its order within the pass must count instead.
    block = replace(
        block, calls=replace(calls, key=calls.signature.blanked(~calls.key.is_set | (calls.forward >= 0)))
    )
    if len(starts) == 1:
        return [block]
    passes = [np.arange(*span) for span in pairwise([*starts, len(calls)])]
    signatures, last = calls.signature.codes, passes[-1]
    is_updating = np.cumsum(calls.have(OPTIMIZES | CLIPS)[last]) > 0
    is_once = is_updating | ~np.isin(signatures[last], signatures[passes[0]])
    is_once &= last > np.flatnonzero(calls.forward >= 0)[-1]
    passes[0], passes[-1] = np.append(passes[0], last[is_once]), last[~is_once]
    return [with_calls(block, kept) for kept in passes]
