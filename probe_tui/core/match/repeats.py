"""Pairs a step that repeats an earlier one without aligning it again."""

from dataclasses import replace

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.choosing import choose_pairing
from probe_tui.core.match.pairing import Pairing
from probe_tui.core.options import Options
from probe_tui.parsers.model.blocks import Block

_KEPT = 16  # a run has a first step, a usual one, and a few odd ones


class Repeats:
    def __init__(self, options: Options) -> None:
        self._options = options
        # By the ids of two outlines, which the pairing keeps alive.
        self._known: dict[tuple[int, int], Pairing] = {}

    def pair(self, golden: Block | None, test: Block | None) -> Pairing:
        if golden is None or test is None or golden.outline is None or test.outline is None:
            return choose_pairing(golden, test, self._options)
        key = id(golden.outline), id(test.outline)
        if key not in self._known:
            if len(self._known) >= _KEPT:
                self._known.clear()
            pairing = pair_blocks(golden, test, self._options.renames)
            self._known[key] = replace(pairing, golden_block=golden, test_block=test)
        return replace(self._known[key], golden_block=golden, test_block=test, outline=self._known[key])
