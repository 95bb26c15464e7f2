"""msprobe's monitor: `<root>/<time>-rank{N}-<id>/{kind}_{first}-{last}.csv`, a folder for each start."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.errors import DumpError, file_problem, unless_unreadable
from probe_tui.parsers.files import entries
from probe_tui.parsers.layouts.msprobe_monitor.tables import FILE_NAME, Record, TableFile, read_table
from probe_tui.parsers.layouts.msprobe_monitor.trace import to_block
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import LossNotice, unreadable_notice
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Slot

_FOLDER = re.compile(r"(?:(\w{3})([0-9]{2})_([0-9]{2})-([0-9]{2})-([0-9]{2})-)?rank_?([0-9]{1,9})(?:-.*)?")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAY, _MONTH = 86_400, 31 * 86_400
# Two runs may put different numbers of steps into a file, so their sources meet by stretches of steps.
_STRETCH = 50
_WIDEST = 1000  # steps. A name that promises more is not believed, since each stretch would read the file
_REPLACED = "its last steps are left out, since a later start of its rank ran them again"


class _Start(NamedTuple):
    """What one start of a rank wrote about a stretch."""

    folder: str
    files: Sequence[TableFile]
    first_elsewhere: float  # the first step that its other files may hold


@dataclass
class Stretch(Source):
    """Consecutive steps of one rank. Its stage is the stretch's number."""

    root: Path
    starts: Sequence[_Start]  # the latest first

    @property
    def label(self) -> str:
        return next(file.source for start in self.starts for file in start.files)

    def files(self) -> Iterator[Path]:
        return (self.root / file.source for start in self.starts for file in start.files)

    def read(self) -> Iterator[Block]:
        steps = range(self.stage * _STRETCH, (self.stage + 1) * _STRETCH)
        records: defaultdict[int, list[Record]] = defaultdict(list)
        damaged: defaultdict[int, list[Slot]] = defaultdict(list)
        notices: list[str] = []
        resumed_at = math.inf  # a later start takes over from its first step on
        for start in self.starts:
            found = self._read_start(start, steps, notices)
            for step in found.records.keys() | found.damaged.keys():
                if step < resumed_at:
                    records[step] += found.records[step]
                    damaged[step] += found.damaged[step]
            if any(step >= resumed_at for step in found.records):
                notices.append(LossNotice(f"{start.folder}: {_REPLACED}"))
            resumed_at = min(resumed_at, found.first_step)
        for step in sorted(records):
            yield replace(
                to_block(step, self.rank, records.pop(step)).with_more(damaged[step]), notices=notices
            )
            notices = []
        if notices:
            yield Block(None, self.rank, notices=notices)

    def _read_start(self, start: _Start, steps: range, notices: list[str]) -> "_Found":
        found, problems = _Found(start.first_elsewhere), []
        for file in start.files:
            try:
                table = read_table(self.root, file, steps)
            except (DumpError, OSError) as error:
                problems.append((file, file_problem(error)))
                continue
            notices += table.notices
            found.first_step = min([found.first_step, *table.steps])
            for (step, *_), record in table.records.items():
                found.records[step].append(record)
        for file, problem in problems:
            hidden = [step for step in found.records if file.first <= step <= file.last]
            for step in hidden or [max(file.first, steps.start)]:
                found.damaged[step] += damaged_file(file.source.rpartition("/")[2], file.source, problem)
        return found


@dataclass
class _Found:
    """By step."""

    first_step: float
    records: defaultdict[int, list[Record]] = field(default_factory=lambda: defaultdict(list))
    damaged: defaultdict[int, list[Slot]] = field(default_factory=lambda: defaultdict(list))


def find_run(path: Path) -> Run | None:
    is_file = not path.is_dir()
    folder = path.parent if is_file else path
    if files := _table_files("", [path.name] if is_file else [entry.name for entry in entries(path)]):
        match = _FOLDER.fullmatch(folder.resolve().name)
        rank = int(match[6]) if match else 0
        return Run(path, "msprobe_monitor", list(_stretches(folder, rank, {"": files})), rank=rank)
    return None if is_file else _all_ranks(path)


def _all_ranks(root: Path) -> Run | None:
    ranks: defaultdict[int, dict[str, list[TableFile]]] = defaultdict(dict)
    notices: list[str] = []
    for match in _in_order_of_time([m for entry in entries(root) if (m := _FOLDER.fullmatch(entry.name))]):
        try:
            files = _table_files(f"{match[0]}/", [entry.name for entry in entries(root / match[0])])
        except OSError as error:
            notices.append(unreadable_notice(match[0], error))
            continue
        if files:
            ranks[int(match[6])][match[0]] = files
        else:
            notices.append(LossNotice(f"{match[0]}: holds no step"))
    sources = [source for rank in sorted(ranks) for source in _stretches(root, rank, ranks[rank])]
    return Run(root, "msprobe_monitor", sources, notices) if sources else None


def _in_order_of_time(folders: list[re.Match[str]]) -> list[re.Match[str]]:
    """The names have no year. So the run is taken to begin after the longest pause, New Year or not."""

    def seconds(name: re.Match[str]) -> int:
        with suppress(ValueError):  # it has no time
            month, (day, hour, minute, second) = _MONTHS.index(name[1]), map(int, name.groups()[1:5])
            return month * _MONTH + day * _DAY + (hour * 60 + minute) * 60 + second
        return 0

    folders = sorted(folders, key=seconds)
    times = list(map(seconds, folders))
    pauses = [
        now - before
        for before, now in zip([*(t - 12 * _MONTH for t in times[-1:]), *times], times, strict=False)
    ]
    first = pauses.index(max(pauses)) if pauses else 0
    return folders[first:] + folders[:first]


def _table_files(prefix: str, names: list[str]) -> list[TableFile]:
    return [
        TableFile(prefix + name, match[1].lower(), *sorted((int(match[2]), int(match[3]))))
        for name in names
        if (match := FILE_NAME.fullmatch(name))
    ]


def _stretches(root: Path, rank: int, folders: dict[str, list[TableFile]]) -> Iterator[Stretch]:
    """`folders` are in the order of time."""
    placed: dict[str, defaultdict[int, list[TableFile]]] = {folder: defaultdict(list) for folder in folders}
    for folder, files in folders.items():
        files.sort(key=lambda file: file.first)
        for file in files:
            for number in _stretch_numbers(root, file):
                placed[folder][number].append(file)
    for number in sorted(set().union(*placed.values())):
        starts = []
        for folder, files in reversed(folders.items()):
            inside = placed[folder].get(number, [])
            elsewhere = next((file.first for file in files if file not in inside), math.inf)
            starts.append(_Start(folder, inside, elsewhere))
        yield Stretch(None, rank, root, starts, stage=number)


def _stretch_numbers(root: Path, file: TableFile) -> set[int]:
    steps: Sequence[int] = range(file.first, file.last + 1)
    if len(steps) > _WIDEST:
        steps = [file.first]
        with unless_unreadable():
            steps += read_table(root, file, range(0)).steps
    return {step // _STRETCH for step in steps}


FORMAT = Format("msprobe_monitor", "1", find_run, key_file=FILE_NAME)
