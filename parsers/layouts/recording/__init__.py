"""What `probe_tui.record` writes: `<root>/step{N}/rank{R}.h5`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.layouts.recording.files import (
    RANK_FILE,
    rank_of,
    read_file,
    start_step_of,
    step_of,
    unfinished_name,
    was_recording,
)
from probe_tui.parsers.layouts.recording.trace import to_blocks
from probe_tui.parsers.layouts.recording.values import Tensors
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import LossNotice, unreadable_notice
from probe_tui.parsers.model.runs import Run, Source

if TYPE_CHECKING:
    from probe_tui.parsers.model.recipes import Recipe


@dataclass
class RecordedStep(Source):
    path: Path
    name: str  # relative to the run

    @property
    def label(self) -> str:
        return self.name

    def read(self) -> Iterable[Block]:
        try:
            trace, segments = read_file(str(self.path))
        except (OSError, DumpError) as error:
            return [Block(self.step, self.rank, damaged_file(self.path.name, self.name, file_problem(error)))]
        return to_blocks(self.step, self.rank, trace, Tensors(trace.get("tensors"), segments), self.name)

    def files(self) -> Iterable[Path]:
        return [self.path]

    def recipes(self) -> Iterable["Recipe"]:
        from probe_tui.parsers.layouts.recording.recipes import read_recipes

        try:
            trace, segments = read_file(str(self.path))
        except (OSError, DumpError):  # `read` reports it
            return ()
        return read_recipes(trace["calls"], Tensors(trace.get("tensors"), segments))


def find_run(path: Path) -> Run | None:
    if path.is_file():
        step, rank = step_of(path.resolve().parent.name) or 0, rank_of(path.name) or 0
        source = RecordedStep(step, rank, path, path.name)
        return Run(path, "recording", [source], step=step, rank=rank) if was_recording(path) else None
    if not path.is_dir():
        return None
    notices: list[str] = []
    sources: list[RecordedStep] = []
    for entry in entries(path):
        if (number := step_of(entry.name)) is not None and is_folder(entry):
            try:
                sources += _ranks(Path(entry.path), number, f"{entry.name}/", notices)
            except OSError as error:
                notices.append(unreadable_notice(entry.name, error))
    only_step = None
    if not sources:
        only_step = step_of(path.resolve().name) or 0
        sources = _ranks(path, only_step, "", notices)
    if not any(was_recording(source.path) for source in sources):
        return None
    first = min(sources, key=lambda source: source.step or 0)
    start_step = min(start_step_of(first.path), first.step) if first.step else 0
    return Run(path, "recording", sources, notices, step=only_step, start_step=start_step)


def _ranks(folder: Path, step: int, prefix: str, notices: list[str]) -> list[RecordedStep]:
    # Other formats' step folders pass through here too, so only the matches are sorted.
    names = [name for name in os.listdir(folder) if ".h5" in name]  # noqa: PTH208
    for name in sorted(filter(None, map(unfinished_name, names))):
        notices.append(LossNotice(f"{prefix}{name}: never finished, as when a run is killed; left out"))
    ranked = sorted((rank, name) for name in names if (rank := rank_of(name)) is not None)
    return [RecordedStep(step, rank, folder / name, prefix + name) for rank, name in ranked]


FORMAT = Format("recording", "2", find_run, key_file=RANK_FILE, confirms_key_file=was_recording)
