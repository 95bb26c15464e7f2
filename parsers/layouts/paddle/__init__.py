"""Paddle's tensor checker: a `[PRECISION]` line of statistics for each output of each op."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.layouts.paddle.lines import MAX_DAMAGED_ROWS, LogReader
from probe_tui.parsers.layouts.paddle.trace import read_steps
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.parsers.model.runs import FileSource, Run
from probe_tui.parsers.model.slots import DAMAGED, Slot, Slots
from probe_tui.parsers.text import read_head, read_passages

LOOK_CHARS = 1 << 22  # a launcher and a model's summary can print much before the first op runs
_FILES_LOOKED_AT = 8
_LINES_LOCATED = 5
_LINE_START = re.compile(r"\[PRECISION\] (?:\[ERROR\] )?in \[")
# The checker's own files, and those in which Paddle's launcher keeps each rank's stdout.
_WORKER = re.compile(r"worker_(?:cpu|[a-z_]*[.:]?([0-9]{1,9}))?|workerlog\.([0-9]{1,9})")


@dataclass
class Log(FileSource):
    """Without a rank, it is split by the device that each line names."""

    def read(self) -> Iterator[Block]:
        reader = LogReader()
        try:
            reader.read(read_passages(self.path))
        except DumpError:
            yield from self._blocks(reader)
            raise
        yield from self._blocks(reader)
        if reader.is_empty:
            problem = "no [PRECISION] line. Below FLAGS_check_nan_inf_level=3, a healthy run writes none"
            yield Block(None, self.rank, Slots.of([Slot(self.label, DAMAGED, self.label, problem=problem)]))

    def _blocks(self, reader: LogReader) -> Iterator[Block]:
        notices = [_damage_notice(self.label, reader)] if reader.damaged else []
        devices = reader.finish(by_device=self.rank is None)
        for device, lines in devices.items():
            rank = (device or 0) if self.rank is None else self.rank
            beside_devices = device is None and len(devices) > 1
            for block in read_steps(lines, self.label, rank, self.stage + beside_devices):
                yield replace(block, notices=[*block.notices, *notices])
                notices = []


def find_run(path: Path) -> Run | None:
    if path.is_dir():
        return _folder_run(path)
    if not _holds_lines(path):
        return None
    rank = _number_in(path.name)
    if rank is None and "worker_cpu" in path.name:
        rank = 0
    return Run(path, "paddle", [Log(None, rank, path)], rank=rank)


def _folder_run(folder: Path) -> Run | None:
    found = entries(folder)
    logs = [Path(entry.path) for entry in found if _WORKER.search(entry.name) and not is_folder(entry)]
    # With an output folder, the launcher's logs beside the checker's files hold no lines.
    logs = [log for log in logs if "worker_" in log.name] or logs
    if not logs and len(found) == 1 and _holds_lines(only := Path(found[0].path)):
        return Run(folder, "paddle", [Log(None, None, only)])
    if not any(map(_holds_lines, logs[:_FILES_LOOKED_AT])):
        return None
    # A file without a number that holds no lines is somebody's note.
    logs = [
        log
        for log in logs
        if _number_in(log.name) is not None or log.name == "worker_cpu" or _holds_lines(log)
    ]
    sources: list[Log] = []
    taken: dict[int, int] = {}
    # What ran on the CPU beside a device, or a second file of one rank, must not pair with the first.
    for log in sorted(logs, key=lambda log: _number_in(log.name) is None):
        rank = _number_in(log.name) or 0
        taken[rank] = stage = taken.get(rank, -1) + 1
        sources.append(Log(None, rank, log, stage=stage))
    notices = [
        f"{log.label} is a further log of rank {log.rank}, with steps of its own"
        for log in sources
        if log.stage
    ]
    return Run(folder, "paddle", sources, notices)


def _number_in(name: str) -> int | None:
    match = _WORKER.search(name)
    return int(digits) if match and (digits := match[1] or match[2]) else None


def _holds_lines(path: Path) -> bool:
    try:
        start = read_head(path, 1 << 12)
        if _LINE_START.search(start):
            return True
        # An array file is not worth the longer look.
        return start.count("\0") < 16 and bool(_LINE_START.search(read_head(path, LOOK_CHARS)))
    except (OSError, DumpError):
        return False


def _damage_notice(label: str, reader: LogReader) -> str:
    count = reader.damaged_count
    places = ", ".join(str(line) for line, _ in reader.damaged[:_LINES_LOCATED])
    places += ", …" * (count > _LINES_LOCATED)
    shown = f"; the first {MAX_DAMAGED_ROWS} are rows" if count > MAX_DAMAGED_ROWS else ""
    noun = "line" if count == 1 else "lines"
    return LossNotice(f"{label}: {count:,} cut or garbled [PRECISION] {noun}, at {noun} {places}{shown}")


FORMAT = Format("paddle", "1", find_run)
