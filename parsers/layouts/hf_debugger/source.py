"""A tree, and the files of its tensors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from probe_tui.parsers.files import unsorted_entries
from probe_tui.parsers.layouts.hf_debugger.pruned import ENDING
from probe_tui.parsers.layouts.hf_debugger.trace import read_trace
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.runs import Source

_TENSOR_FILE = re.compile(rf"_(?:inputs_|outputs).*{re.escape(ENDING)}$")


@dataclass
class Tree(Source):
    path: Path
    summaries: tuple[str, ...] = ()  # beside it. They repeat it without the values

    @property
    def label(self) -> str:
        return self.path.name

    def read(self) -> list[Block]:
        return [read_trace(self.path, self._stored())]

    def files(self) -> Iterator[Path]:
        return (self.path.parent / name for name in (self.path.name, *self.summaries, *self._stored()))

    def _stored(self) -> list[str]:
        return sorted(it.name for it in unsorted_entries(self.path.parent) if _TENSOR_FILE.search(it.name))
