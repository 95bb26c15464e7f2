"""Finds the logs that hold tensors, and the step and rank of each."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.files import entries, is_folder, is_note
from probe_tui.parsers.layouts.printed.blocks import Log, read_blocks
from probe_tui.parsers.layouts.printed.scanner import Found, Scanner
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.notices import silent_log_notices
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.places import Place
from probe_tui.parsers.text import read_head

# Loading a model can fill megabytes of log before the first tensor.
_LOOKS_AT_FILE, _LOOKS_IN_FOLDER = (1 << 14, 1 << 24), (1 << 14, 1 << 21)
_MAX_FILES, _MAX_MISSES, _MAX_FOLDERS, _MAX_DEPTH = 4096, 64, 1024, 4
_MAX_LINES = 2000  # that look as if a tensor began on them
_ENDING = re.compile(r"\.(?:log|txt|out|err|stdout|stderr)(?:\.gz)?$", re.IGNORECASE)
_OTHER_ENDING = re.compile(r"\.[a-z]\w*$", re.IGNORECASE)
_TORCHRUN = re.compile(r"(?:^|.*/)attempt_[0-9]+/([0-9]{1,6})/")  # --log-dir, whose run id is random
_WORKER_LOG = re.compile(r"workerlog\.([0-9]{1,6})$")
_DIGITS = re.compile(r"[0-9]+")
# Any log may hold a list of whole numbers, or one with a learning rate or two.
_FRACTION = r"-?[0-9]{1,30}\.[0-9e+-]{0,30}"
_FRACTIONS = rf"{_FRACTION}(?:, {{1,30}}{_FRACTION},)? {{1,30}}{_FRACTION}"
_WITHOUT_COMMAS = r"(?:(?:-?[0-9]{1,20}|True|False) {1,20}){4}"  # as only NumPy prints them
_CELLS = re.compile(rf"\[ {{0,30}}(?:{_FRACTIONS}|{_WITHOUT_COMMAS})")
_MARKS = ("ensor(", "rray(")


@dataclass
class Logs(Source):
    """Those of one step and rank, as far as their paths tell."""

    root: Path
    logs: tuple[Log, ...]

    @property
    def label(self) -> str:
        return self.logs[0].file if len(self.logs) == 1 else "."

    def read(self) -> Iterable[Block]:
        return read_blocks(self.root, self.logs, self.step, self.rank)

    def files(self) -> Iterable[Path]:
        return [self.root / log.file for log in self.logs]


def find_run(path: Path) -> Run | None:
    if not path.is_dir():
        if not _holds_tensor(path, _LOOKS_AT_FILE):
            return None
        return Run(path, "printed", [Logs(None, None, path.parent, (Log(path.name, ""),))])
    found: list[str] = []
    misses: list[str] = []
    for file in islice(_candidates(path), _MAX_FILES):
        (found if is_tensor_log(path / file) else misses).append(file)
        if len(misses) > _MAX_MISSES + 2 * len(found):
            break
    if not found:
        return None
    notices = silent_log_notices(found, misses, _DIGITS)
    return Run(path, "printed", _sources(path, found), notices)


def _sources(root: Path, files: list[str]) -> list[Logs]:
    groups: defaultdict[tuple[int | None, int | None], list[Log]] = defaultdict(list)
    for file in files:
        place = Place()
        for part in _WORKER_LOG.sub(r"rank\1", _TORCHRUN.sub(r"rank\1/", _ENDING.sub("", file))).split("/"):
            place = place.enter(part)
        groups[place[:2] if len(files) > 1 else (None, None)].append(Log(file, place.name))
    has_several = any(len(logs) > 1 for logs in groups.values())
    return [
        Logs(step, rank, root, tuple(log if has_several else log._replace(prefix="") for log in logs))
        for (step, rank), logs in groups.items()
    ]


def _candidates(root: Path) -> Iterator[str]:
    """The nearest first. Source code and notes may show a tensor too, but are no logs."""
    folders = [""]
    for folder in islice(folders, _MAX_FOLDERS):
        with unless_unreadable():
            for entry in entries(root / folder):
                if is_folder(entry):
                    folders += [f"{folder}{entry.name}/"] * (folder.count("/") < _MAX_DEPTH)
                elif (_ENDING.search(entry.name) or not _OTHER_ENDING.search(entry.name)) and not is_note(
                    entry.name
                ):
                    yield folder + entry.name


def is_tensor_log(path: Path) -> bool:
    return _holds_tensor(path, _LOOKS_IN_FOLDER)


def _holds_tensor(path: Path, looks: tuple[int, ...]) -> bool:
    with unless_unreadable():
        for chars in looks:
            head = read_head(path, chars)
            if head.count("\ufffd") > len(head) // 8 or head.lstrip().startswith('{"'):  # binary, or JSON
                return False
            if _has_mark(head) and any(map(_is_telling, Scanner().scan(_marked_lines(head)))):
                return not _is_json_list(head)
    return False


def _is_json_list(head: str) -> bool:
    """That is an array file, although `print` would give the same text."""
    from probe_tui.parsers.containers.json_lists import holds_lists  # most runs can start without it

    return head.lstrip().startswith("[") and holds_lists(head[: _LOOKS_AT_FILE[0]])


def _has_mark(text: str) -> bool:
    return any(mark in text for mark in _MARKS) or _CELLS.search(text) is not None


def _marked_lines(text: str) -> Iterator[str]:
    return islice(filter(_has_mark, io.StringIO(text)), _MAX_LINES)


def _is_telling(found: Found) -> bool:
    return not found.is_bare or _CELLS.search(found.text) is not None
