"""Pairs a step that repeats an earlier one without aligning it again."""

from dataclasses import replace

from probe_tui.core.match.blocks import pair_blocks
from probe_tui.core.match.pairing import Pair, Pairing
from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.slots import Block

_KEPT = 16  # a run has a first step, a usual one, and a few odd ones


class _Template:
    """A pairing with its records replaced by their places. The place -1 stands for no record."""

    def __init__(self, pairing: Pairing, golden: Block, test: Block) -> None:
        self._outlines = golden.outline, test.outline  # kept alive, so that their ids stay theirs
        self._pairing = replace(pairing, pairs=[], notices=list(pairing.notices))
        ours, theirs = ({id(record): at for at, record in enumerate(b.records)} for b in (golden, test))
        self._rows = [
            (ours.get(id(pair.golden), -1), theirs.get(id(pair.test), -1), pair.call, pair.excused, pair.note)
            for pair in pairing.pairs
        ]

    def fill(self, golden: Block, test: Block) -> Pairing:
        ours, theirs = [*golden.records, None], [*test.records, None]
        pairs = [Pair(ours[i], theirs[j], call, excused, note) for i, j, call, excused, note in self._rows]
        notices = list(self._pairing.notices)
        return replace(
            self._pairing, step=golden.step, rank=golden.rank, pairs=pairs, notices=notices, outline=self
        )


class Repeats:
    def __init__(self, renames: Renames) -> None:
        self._renames = renames
        self._templates: dict[tuple[int, int], _Template] = {}

    def pair(self, golden: Block | None, test: Block | None) -> Pairing:
        if golden is None or test is None or golden.outline is None or test.outline is None:
            return pair_blocks(golden, test, self._renames)
        key = id(golden.outline), id(test.outline)
        if key not in self._templates:
            if len(self._templates) >= _KEPT:
                self._templates.clear()
            self._templates[key] = _Template(pair_blocks(golden, test, self._renames), golden, test)
        return self._templates[key].fill(golden, test)
