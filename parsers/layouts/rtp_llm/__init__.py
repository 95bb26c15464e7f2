"""RTP-LLM and FasterTransformer logs, into which excerpts of tensors were printed among other text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from probe_tui.parsers.containers import container_by_content, container_by_ending
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.layouts.rtp_llm.grammar import first_tensor_line, split_prefix
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import silent_log_notices
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.text import read_head

# Loading a model can fill megabytes of log before the first tensor.
_LOOKS_AT_FILE = (1 << 16, 1 << 25)
_LOOKS_IN_FOLDER = (1 << 16, 1 << 22)
_MAX_FILES = 256
_MAX_FOLDERS = 256
_RANK_IN_NAME = re.compile(r"rank[-_]?([0-9]{1,6})", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,9}")


@dataclass
class Logs(Source):
    root: Path
    logs: tuple[tuple[str, int], ...]  # each file, and the rank of its lines that name none

    @property
    def label(self) -> str:
        return self.logs[0][0] if len(self.logs) == 1 else "."

    def read(self) -> Iterable[Block]:
        from probe_tui.parsers.layouts.rtp_llm.blocks import read_blocks  # not for other dumps

        return read_blocks(self.root, self.logs)

    def files(self) -> Iterable[Path]:
        return [self.root / name for name, _ in self.logs]


def find_run(path: Path) -> Run | None:
    if path.is_file():
        if _tensor_line(path, _LOOKS_AT_FILE) is None:
            return None
        return Run(path, "rtp_llm", [Logs(None, None, path.parent, ((path.name, 0),))])
    if not path.is_dir() or _holds_arrays(path):
        return None
    names = list(islice(_candidates(path), _MAX_FILES))
    lines = {name: line for name in names if (line := _tensor_line(path / name, _LOOKS_IN_FOLDER))}
    if not lines:
        return None
    notices = silent_log_notices(lines, (name for name in names if name not in lines), _NUMBER)
    return Run(path, "rtp_llm", [Logs(None, None, path, _with_ranks(lines))], notices)


def is_tensor_log(path: Path) -> bool:
    return _tensor_line(path, _LOOKS_IN_FOLDER) is not None


def _tensor_line(path: Path, looks: tuple[int, ...]) -> str | None:
    try:
        if container_by_ending(path.name) or container_by_content(path):
            return None
        for chars in looks:
            head = read_head(path, chars)
            if line := first_tensor_line(head):
                return line
            if head.count("\ufffd") > len(head) // 4:  # not text
                break
    except (DumpError, OSError):
        pass
    return None


def _holds_arrays(root: Path) -> bool:
    """Beside array files, a log is only a by-product."""
    folders = [str(root)]
    for folder in islice(folders, _MAX_FOLDERS):
        try:
            found = entries(folder)
        except OSError:
            continue
        if any(container_by_ending(entry.name) for entry in found):
            return True
        folders += [entry.path for entry in found if is_folder(entry)]
    return False


def _candidates(root: Path) -> Iterator[str]:
    for entry in entries(root):
        if not is_folder(entry):
            yield entry.name
        elif _RANK_IN_NAME.search(entry.name):
            yield from (f"{entry.name}/{inner.name}" for inner in entries(entry.path) if not is_folder(inner))


def _with_ranks(first_lines: dict[str, str]) -> tuple[tuple[str, int], ...]:
    """A log's rank is in its lines or its name. A bare number counts only if the logs count up from 0."""
    if len(first_lines) == 1:
        return ((next(iter(first_lines)), 0),)
    numbers = {name: int(found[-1]) for name in first_lines if (found := _NUMBER.findall(name))}
    counted = sorted(numbers.values()) == list(range(len(first_lines)))
    owners: dict[int, str] = {}
    for name, line in first_lines.items():
        rank = split_prefix(line)[0]
        if rank is None:
            named = _RANK_IN_NAME.search(name)
            rank = int(named[1]) if named else numbers[name] if counted else 0
        if rank in owners:
            raise DumpError(
                f"{owners[rank]} and {name} are both tensor logs of rank {rank}; "
                "give one file, or a folder with one log a rank, such as rank0.log and rank1.log"
            )
        owners[rank] = name
    return tuple((name, rank) for rank, name in sorted(owners.items()))


FORMAT = Format("rtp_llm", "1", find_run, is_tensor_log=is_tensor_log)
