"""What the five categories share: their order, and how a file becomes a slot."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.lazy import LazyArray
from probe_tui.parsers.model.runs import Source
from probe_tui.parsers.model.slots import DAMAGED, Slot, Slots

NUMBER = "[0-9]{1,9}"


class Stage(IntEnum):
    """Cause order within a step. Checkpoints are saved before it runs, and the ops lie around the loss."""

    BATCH = 0
    SPARSE = 1
    DENSE = 2
    LOOKUP = 3
    LOSS = 4
    UPDATE = 5

    @property
    def category(self) -> str:
        return ("BatchDataSet", "SparseModel", "DenseModel", "Opdata", "Loss", "Opdata")[self]


@dataclass
class StepSource(Source):
    """Files or folders that give one block."""

    root: Path
    paths: tuple[str, ...]  # relative to the root

    @property
    def label(self) -> str:
        return self.paths[0]

    @property
    def category(self) -> str:
        return Stage(self.stage).category

    def files(self) -> Iterator[Path]:
        for relative in self.paths:
            yield from _files_under(self.root / relative, depth=3)

    def read(self) -> list[Block]:
        notices: list[str] = []
        slots = Slots.of(list(self.slots(notices)))
        return [
            Block(
                self.step,
                self.rank,
                slots,
                stage=int(self.stage),
                notices=notices,
                starting=self.stage <= Stage.DENSE,
            )
        ]

    @abstractmethod
    def slots(self, notices: list[str]) -> Iterator[Slot]: ...

    def array_slot(self, name: str, source: str, build: Callable[[], LazyArray]) -> Slot:
        """The array, or its problem: one damaged file does not cost the others."""
        try:
            array = build()
        except (DumpError, OSError) as error:
            return Slot(name, self.category, source, problem=file_problem(error))
        return Slot(name, self.category, source, shape=array.shape, dtype=name_of(array.dtype), array=array)


@dataclass
class DamagedSource(Source):
    """A file or folder that failed while the dump was listed."""

    root: Path
    relative: str
    problem: str

    @property
    def label(self) -> str:
        return self.relative

    def files(self) -> list[Path]:
        return [self.root / self.relative]

    def read(self) -> list[Block]:
        return [
            Block(None, None, Slots.of([Slot(self.relative, DAMAGED, self.relative, problem=self.problem)]))
        ]


class Listing:
    """Lists the folders of a dump, and keeps what could not be listed or understood."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.damaged: list[DamagedSource] = []
        self.notices: list[str] = []
        self.strays: list[str] = []

    def names(self, folder: str) -> list[str]:
        try:
            return [entry.name for entry in entries(self.root / folder)]
        except OSError as error:
            self.add_damage(folder, error)
            return []

    def subfolders(self, folder: str) -> list[str]:
        paths = [f"{folder}/{name}" for name in self.names(folder)]
        files = {path for path in paths if self._is_file(path)}
        self.strays += sorted(files)
        return [path for path in paths if path not in files]

    def add_damage(self, relative: str, error: Exception) -> None:
        self.damaged.append(DamagedSource(None, None, self.root, relative, file_problem(error)))

    def _is_file(self, relative: str) -> bool:
        try:
            return (self.root / relative).is_file()
        except OSError:  # listing it will report why
            return False


def _files_under(path: Path, depth: int) -> Iterator[Path]:
    try:
        found = entries(path)
    except OSError:  # a file, or a folder whose reading will report it
        found = []
    if not found:  # an empty folder makes a row too
        yield path
    for entry in found:
        if not is_folder(entry):
            yield Path(entry.path)
        elif depth > 1:
            yield from _files_under(Path(entry.path), depth - 1)
