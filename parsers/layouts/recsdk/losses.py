"""`03dump_loss`: a JSON file for each rank, from step to loss."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.recsdk.common import NUMBER, Listing, Stage
from probe_tui.parsers.layouts.recsdk.info import DumpInfo
from probe_tui.parsers.layouts.recsdk.names import LOSSES
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.lazy import MemoryArray
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.runs import Source
from probe_tui.parsers.model.slots import Slot, Slots
from probe_tui.parsers.text import read_json

_FILE = re.compile(rf"({NUMBER})_rank_loss\.json(?:\.gz)?")
_NAME = "loss"


@dataclass
class LossFile(Source):
    root: Path
    relative: str
    expected_steps: tuple[int, ...]

    @property
    def label(self) -> str:
        return self.relative

    def files(self) -> list[Path]:
        return [self.root / self.relative]

    def read(self) -> Iterator[Block]:
        try:
            losses = self._losses()
        except (DumpError, OSError) as error:
            # One row for each step, so that the other run's losses are not called missing.
            for step in self.expected_steps or (None,):
                yield self._block(step, self._unreadable(file_problem(error)))
            return
        blocks = [self._block(step, self._slot(step, loss)) for step, loss in losses.items()]
        if absent := [str(step) for step in self.expected_steps if step not in losses]:
            notice = LossNotice(f"{self.relative}: no loss for step {', '.join(absent)}")
            blocks[0] = replace(blocks[0], notices=[notice])
        yield from blocks

    def _losses(self) -> dict[int, object]:
        content = read_json(self.root / self.relative)
        if not isinstance(content, dict) or not all(re.fullmatch(NUMBER, key) for key in content):
            raise DumpError("not a JSON object from steps to losses")
        if not content:
            raise DumpError("holds no loss")
        return {int(key): loss for key, loss in content.items()}

    def _slot(self, step: int, loss: object) -> Slot:
        if not (isinstance(loss, float) or (type(loss) is int and loss.bit_length() < 64)):
            return self._unreadable(f"the loss of step {step} is not a number")
        exact = np.array(loss, np.float64)
        with np.errstate(over="ignore"):
            narrow = exact.astype(np.float32)
        # The writer widens a float32. Narrowing any other number could hide a difference.
        value = narrow if np.array_equal(narrow, exact, equal_nan=True) else exact
        category, dtype = Stage.LOSS.category, value.dtype.name
        return Slot(_NAME, category, self.relative, shape=(), dtype=dtype, array=MemoryArray(value))

    def _unreadable(self, problem: str) -> Slot:
        return Slot(_NAME, Stage.LOSS.category, self.relative, problem=problem)

    def _block(self, step: int | None, slot: Slot) -> Block:
        return Block(step, self.rank, Slots.of([slot]), stage=int(self.stage))


def list_sources(listing: Listing, info: DumpInfo) -> Iterator[LossFile]:
    ranks = set()
    for name in listing.names(LOSSES):
        match, relative = _FILE.fullmatch(name), f"{LOSSES}/{name}"
        if match and (rank := int(match[1])) not in ranks:
            ranks.add(rank)
            yield LossFile(None, rank, listing.root, relative, tuple(info.steps), stage=Stage.LOSS)
        else:
            listing.strays.append(relative)
