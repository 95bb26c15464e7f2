"""msprobe's API and module dumps: `<root>/step{N}/<worker>/dump.json`."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from probe_tui.parsers.errors import DumpError, raise_if_fatal
from probe_tui.parsers.files import entries, is_folder, natural_key
from probe_tui.parsers.layouts.msprobe.ahead import Ahead, parsed_ahead
from probe_tui.parsers.layouts.msprobe.tensors import TENSOR_FOLDER
from probe_tui.parsers.layouts.msprobe.trace import read_block
from probe_tui.parsers.layouts.msprobe.unsaved import without_unsaved
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.collectives import excuse_buffers
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.text import read_head

if TYPE_CHECKING:
    from probe_tui.parsers.model.recipes import Recipe

_STEP = re.compile(r"step([0-9]{1,9})")
_RANK = re.compile(r"rank([0-9]{1,9})")
_LONE_PROCESS = re.compile(r"rank|(?:proc|pid)[0-9]+")
_INDEX_FILES = ("dump.json", "debug.json", "dump.json.gz", "debug.json.gz")
_CONTEXT_FILES = ("stack.json", "construct.json", "stack.json.gz", "construct.json.gz")
_MINDSPORE_MODES = ("pynative", "graph")
_HEADER = re.compile(r'\s*\{.*"task"\s*:.*"level"\s*:', re.DOTALL)


@dataclass
class WorkerFolder(Source):
    root: Path
    folder: str  # relative to the root
    index_name: str = ""  # set when the user gave the JSON file itself
    ahead: Ahead | None = None

    @property
    def label(self) -> str:
        return self.folder or self.index_name or "."

    def read(self) -> Iterable[Block]:
        folder = self.root / self.folder
        prefix = f"{self.folder}/" if self.folder else ""
        files = _tensor_files(folder / TENSOR_FOLDER)
        notices = []
        if links := _links_out(files, self.root):
            notices.append(f"{prefix}{TENSOR_FOLDER}/{first_of(links)}: linked from outside the dump")
        block = read_block(folder, self._index_file(), prefix, self.ahead() if self.ahead else None)
        named = set(block.slots.source.values)
        left_out = [
            file.path
            for file in (() if block.is_damaged else files)
            if f"{prefix}{TENSOR_FOLDER}/{file.name}" not in named
            and file.name[0] != "."
            and not is_folder(file)
        ]
        listed = {f"{prefix}{TENSOR_FOLDER}/{file.name}" for file in files}
        block = without_unsaved(block, self.root, listed, prefix + self._index_file())
        notices += block.notices
        if block.is_trace:  # a folder that names no rank counts as rank 0, but need not be it
            rank = _number(_RANK, folder.resolve().name)
            block = replace(block, slots=excuse_buffers(block.slots, block.calls, rank))
        return [
            replace(
                block, step=self.step, rank=self.rank, stage=self.stage, notices=notices, left_out=left_out
            )
        ]

    @contextmanager
    def reading_ahead(self) -> Iterator[Source]:
        with parsed_ahead(self.root / self.folder / self._index_file()) as ahead:
            yield replace(self, ahead=ahead)

    def covers(self) -> Iterator[str]:
        folder = self.root / self.folder
        return (f"{folder}/{name}" for name in (self._index_file(), *_CONTEXT_FILES, TENSOR_FOLDER))

    def recipes(self) -> Iterable["Recipe"]:
        from probe_tui.parsers.layouts.msprobe.recipes import read_recipes

        return read_recipes(self.root / self.folder, self._index_file())

    def files(self) -> Iterator[Path]:
        folder = self.root / self.folder
        if self.index_name:
            yield folder / self.index_name
        if folder.is_dir():
            yield from (Path(entry.path) for entry in entries(folder) if not is_folder(entry))
        if (folder / TENSOR_FOLDER).is_dir():
            yield from _all_files(folder / TENSOR_FOLDER, set())

    def _index_file(self) -> str:
        return self.index_name or _index_in(self.root / self.folder) or _INDEX_FILES[0]


def _tensor_files(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError as error:  # its tensors will report it
        raise_if_fatal(error)
        return []


def _links_out(files: list[os.DirEntry[str]], root: Path) -> list[str]:
    """They are followed, since DVC and git-annex keep every file that way, but not in silence."""
    real_root = os.path.realpath(root)
    links = (file for file in files if file.is_symlink())
    return sorted(link.name for link in links if not Path(os.path.realpath(link)).is_relative_to(real_root))


def _all_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """A `data_name` may name a hidden file, or one in a subfolder."""
    if (real := folder.resolve()) in seen:
        raise DumpError("a folder of tensors is linked twice")
    seen.add(real)
    with os.scandir(folder) as found:
        for entry in found:
            yield from _all_files(folder / entry.name, seen) if is_folder(entry) else [folder / entry.name]


def find_run(path: Path) -> Run | None:
    if path.is_file():
        is_index = path.name in _INDEX_FILES or (".json" in path.name and _HEADER.match(read_head(path, 500)))
        return _one_worker(path, path.parent, path.name) if is_index else None
    if not path.is_dir():
        return None
    if _index_in(path):
        return _one_worker(path, path, "")
    if path.name == TENSOR_FOLDER and _index_in(path.parent):
        return _one_worker(path, path.parent, "")
    notices: list[str] = []
    step = None
    sources = list(_steps(path, "", 0, notices))
    if not sources:
        for stage, mode in enumerate(mode for mode in _MINDSPORE_MODES if (path / mode).is_dir()):
            sources += _steps(path, f"{mode}/", 2 * stage, notices)
    if not sources:
        step = _number(_STEP, path.resolve().name) or 0
        sources = _workers(path, "", step, 0, notices)
    if not any(_index_in(path / source.folder) for source in sources):
        return None
    return Run(path, "msprobe", sources, notices, step=step)


def _number(pattern: re.Pattern[str], name: str) -> int | None:
    match = pattern.fullmatch(name)
    return int(match[1]) if match else None


def _index_in(folder: Path) -> str | None:
    try:
        return next((name for name in _INDEX_FILES if (folder / name).exists()), None)
    except OSError:  # reading the folder will report it
        return None


def _one_worker(path: Path, folder: Path, index_name: str) -> Run:
    real = folder.resolve()
    step, rank = _number(_STEP, real.parent.name) or 0, _number(_RANK, real.name) or 0
    return Run(path, "msprobe", [WorkerFolder(step, rank, folder, "", index_name)], step=step, rank=rank)


def _steps(root: Path, prefix: str, stage: int, notices: list[str]) -> Iterator[WorkerFolder]:
    for entry in entries(root / prefix):
        step = _number(_STEP, entry.name)
        if step is None or not (is_folder(entry) or entry.is_symlink()):  # a broken link is a lost step
            continue
        try:
            workers = _workers(root, f"{prefix}{entry.name}/", step, stage, notices)
        except OSError:
            workers = []
        # A step without workers is read all the same, so that it shows as unreadable.
        yield from workers or [WorkerFolder(step, None, root, prefix + entry.name, stage=stage)]


def _workers(root: Path, prefix: str, step: int, stage: int, notices: list[str]) -> list[WorkerFolder]:
    ranks, unranked = _sort_workers(frozenset(os.listdir(root / prefix)))  # noqa: PTH208
    ranked = [WorkerFolder(step, rank, root, prefix + name, stage=stage) for rank, name in ranks]
    lone = [prefix + name for name in unranked]
    if len(lone) > 1:
        notices.append(f"{', '.join(lone)}: several processes without a rank; numbered in this order")
    # Beside real ranks, a lone process is something else, and must not pair with one of them.
    stage += bool(ranked)
    return ranked + [WorkerFolder(step, rank, root, name, stage=stage) for rank, name in enumerate(lone)]


@lru_cache(maxsize=1)
def _sort_workers(names: frozenset[str]) -> tuple[list[tuple[int, str]], list[str]]:
    """Those with a rank, and those without. Step after step has the same, before the first screen."""
    ranks = sorted((rank, name) for name in names if (rank := _number(_RANK, name)) is not None)
    return ranks, sorted(filter(_LONE_PROCESS.fullmatch, names), key=natural_key)


FORMAT = Format("msprobe", "1", find_run, key_file=re.compile(r"dump\.json"), search_parents=True)
