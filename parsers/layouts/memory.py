"""Runs that a caller handed over as objects. No path opens as one, so there is no `FORMAT`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.runs import Run, Source

LABEL = "memory"


class HeldRun(Run):
    """Its files are temporary, and its path is only a title, such as `<golden dict>`."""


@dataclass
class HeldSource(Source):
    block: Block
    file: Path  # a copy of its arrays' bytes

    @property
    def label(self) -> str:
        return LABEL

    def read(self) -> Iterable[Block]:
        return [self.block]

    def files(self) -> Iterable[Path]:
        return [self.file]
