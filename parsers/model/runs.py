"""A run and its sources: what is known from directory entries alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from probe_tui.parsers.model.blocks import Block

if TYPE_CHECKING:
    from probe_tui.parsers.model.recipes import Recipe


@dataclass  # not frozen, which would slow the listing of thousands of ranks
class Source(ABC):
    """What is read in one go: a rank's folder, a log, a loss file. Picklable.

    Sources of two runs meet when step, rank and stage agree. A step or rank is None where the source
    has none, or reveals them only when read.
    """

    step: int | None
    rank: int | None
    stage: int = field(default=0, kw_only=True)

    @property
    @abstractmethod
    def label(self) -> str:
        """Its file or folder, relative to the run."""

    @property
    def may_be_loose(self) -> bool:
        """Whether it may hold text or headerless arrays, which take what they lack from the other run."""
        return False

    @abstractmethod
    def read(self) -> Iterable[Block]:
        """Parse the metadata, but no array. Whatever is raised becomes one `unreadable` row."""

    def reading_ahead(self) -> AbstractContextManager["Source"]:
        """Told that a core is idle and its turn comes later, it may begin there. Read the one it gives."""
        return nullcontext(self)

    @abstractmethod
    def files(self) -> Iterable[Path]:
        """Every file that its blocks, arrays included, depend on."""

    def covers(self) -> Iterable[str]:
        """The files and whole folders that it answers for. Whatever no source covers was left out."""
        return map(str, self.files())

    def recipes(self) -> Iterable["Recipe"]:
        """How to make its forward calls again, if the format tells. Only a replay asks."""
        return ()


@dataclass
class FileSource(Source):
    """One file, which is known by its name alone."""

    path: Path

    @property
    def label(self) -> str:
        return self.path.name

    def files(self) -> Iterable[Path]:
        return [self.path]


class InnerRun(NamedTuple):
    """One of several runs that were saved together."""

    name: str
    sources: Sequence[Source]


@dataclass(frozen=True)
class Run:
    """An opened dump."""

    path: Path
    format: str
    sources: Sequence[Source] = field(repr=False)
    notices: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    step: int | None = None  # set if the path itself picks one step of a larger dump
    rank: int | None = None  # likewise
    settings_files: Sequence[Path] = field(default=(), repr=False)  # those that `settings` came from
    wrapper: Path | None = field(default=None, repr=False)  # the given folder, if the dump lay inside it
    format_version: str = field(default="", repr=False)  # the registry fills it in
    owns_arrays: bool = field(default=False, repr=False)  # its layout reports the array files that it skips
    is_stand_in: bool = field(default=False, repr=False)  # as a noise run: golden's code, not the test's
    loose_files: Sequence[str] = field(default=(), repr=False)  # relative; any may be part of another dump
    is_guess: bool = field(default=False, repr=False)  # no mark confirms it, so any later format goes first
    is_forced: bool = field(default=False, repr=False)  # the user named its format
    start_step: int = field(default=0, repr=False)  # it was resumed there, so it lacks no earlier step
    joins_ranks: bool = field(default=False, repr=False)  # its blocks may declare how ranks share a tensor
    steps_are_passes: bool = field(default=False, repr=False)  # it may serve a prefill, then single tokens
    holds_curves: bool = field(default=False, repr=False)  # its blocks have `curves`, and no tensors
    inner: Sequence[InnerRun] = field(
        default=(), repr=False
    )  # if it holds several runs; `sources` are the first's
    inner_name: str = field(default="", repr=False)  # which of them was chosen
