"""msprobe's gradient dumps: `<root>/rank{N}/grad_summary_{step}.csv`, with signs in `step{step}/`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from probe_tui.parsers.containers import StoredArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.layouts.grad_probe.summary import Summary, gradient_slot, read_summary
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import LossNotice, unreadable_notice
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Slot, Slots

_RANK = re.compile(r"rank_?([0-9]{1,9})")
_STEP = re.compile(r"step_?([0-9]{1,9})")
_SUMMARY = re.compile(r"grad_summary_([0-9]{1,9})\.csv(?:\.gz)?", re.IGNORECASE)
_DIRECTION_ENDINGS = (".npy", ".pt")


@dataclass
class GradientStep(Source):
    root: Path
    summary: str  # relative to the root
    directions: str | None  # the step's folder, likewise; None if it has none
    dump_has_directions: bool

    @property
    def label(self) -> str:
        return self.summary

    def read(self) -> Iterable[Block]:
        summary = read_summary(self.root / self.summary, self.summary)
        slots, notices = summary.slots[::-1], summary.notices
        settings = {"level": self._level(summary)}
        if summary.bounds:
            settings["bounds"] = str(list(summary.bounds[:-1]))
        if self.dump_has_directions:
            self._attach_directions(slots)
        elif not summary.has_checksums and (summary.bounds or not summary.graph_mode):
            notices.append("the dump has no step folders with directions, so only statistics are known")
        return [
            Block(
                self.step,
                self.rank,
                Slots.of(slots),
                notices=notices,
                settings=settings,
                ordered=True,
                replicated=True,
            )
        ]

    def files(self) -> Iterator[Path]:
        yield self.root / self.summary
        yield from (self.root / file for file in self._direction_files().values())

    def _level(self, summary: Summary) -> str:
        if summary.bounds:
            return "L2"
        may_be_lowest = summary.has_checksums or summary.graph_mode
        return "L0" if may_be_lowest and not self.dump_has_directions else "L1"

    def _direction_files(self) -> dict[str, str]:
        """By parameter. Paths come from the listing, so no name in the CSV can lead elsewhere."""
        if self.directions is None:
            return {}
        return {
            entry.name.rpartition(".")[0]: str(PurePosixPath(self.directions, entry.name))
            for entry in entries(self.root / self.directions)
            if entry.name.endswith(_DIRECTION_ENDINGS)
        }

    def _attach_directions(self, slots: list[Slot]) -> None:
        files = self._direction_files()
        for slot in slots:
            if file := files.pop(slot.name, None):
                slot.signs = StoredArray(str(self.root / file))
                slot.source = self.summary if slot.problem else file
                slot.line = slot.line if slot.problem else 0
            elif not slot.problem:
                slot.problem = "its direction file is missing"
        for name, file in files.items():
            slot = gradient_slot(name, file)
            slot.problem = f"it has a direction file, but no row in {self.summary}"
            slots.append(slot)


@dataclass
class _RankFolder:
    rank: int
    prefix: str  # relative to the root
    summaries: dict[int, str] = field(default_factory=dict)  # by step
    step_folders: dict[int, str] = field(default_factory=dict)

    def list_steps(self, root: Path) -> "_RankFolder":
        for entry in entries(root / self.prefix):
            if (step := _number(_SUMMARY, entry.name)) is not None:
                self.summaries.setdefault(step, self.prefix + entry.name)
            elif (step := _number(_STEP, entry.name)) is not None and is_folder(entry):
                self.step_folders[step] = self.prefix + entry.name
        return self

    def sources(self, root: Path, dump_has_directions: bool) -> Iterator[GradientStep]:
        for step in sorted({*self.summaries, *self.step_folders}):
            # A step that lost its summary is read all the same, so that it shows as unreadable.
            summary = self.summaries.get(step, f"{self.prefix}grad_summary_{step}.csv")
            yield GradientStep(
                step, self.rank, root, summary, self.step_folders.get(step), dump_has_directions
            )


def find_run(path: Path) -> Run | None:
    if not path.is_dir():
        step = _number(_SUMMARY, path.name)
        return None if step is None else _one_rank(path, path.parent, step)
    if run := _one_rank(path, path, None) or _all_ranks(path):
        return run
    real = path.resolve()
    step = _number(_STEP, real.name)
    if step is not None and (real.parent / f"grad_summary_{step}.csv").exists():
        return _one_rank(path, real.parent, step)
    return None


def _number(pattern: re.Pattern[str], name: str) -> int | None:
    match = pattern.fullmatch(name)
    return int(match[1]) if match else None


def _one_rank(path: Path, root: Path, step: int | None) -> Run | None:
    folder = _RankFolder(_number(_RANK, root.resolve().name) or 0, "").list_steps(root)
    if not folder.summaries:
        return None
    sources = [one for one in folder.sources(root, bool(folder.step_folders)) if step in (None, one.step)]
    return Run(path, "grad_probe", sources, step=step, rank=folder.rank)


def _all_ranks(root: Path) -> Run | None:
    folders: dict[int, _RankFolder] = {}
    notices = []
    twice = ""
    for entry in entries(root):
        rank = _number(_RANK, entry.name)
        if rank is None:
            continue
        try:
            folder = _RankFolder(rank, f"{entry.name}/").list_steps(root)
        except OSError as error:
            notices.append(unreadable_notice(entry.name, error))
            continue
        if not folder.summaries and not folder.step_folders:
            notices.append(LossNotice(f"{entry.name}: holds no step"))
        elif folders.setdefault(rank, folder) is not folder:
            twice = f"{folders[rank].prefix} and {folder.prefix} are both rank {rank}; give one of them"
    if not any(folder.summaries for folder in folders.values()):
        return None
    if twice:
        raise DumpError(twice)
    has_directions = any(folder.step_folders for folder in folders.values())
    sources = [source for folder in folders.values() for source in folder.sources(root, has_directions)]
    return Run(root, "grad_probe", sorted(sources, key=lambda source: (source.step, source.rank)), notices)


FORMAT = Format(
    "grad_probe", "1", find_run, key_file=re.compile(r"grad_summary_[0-9]+\.csv"), search_parents=True
)
