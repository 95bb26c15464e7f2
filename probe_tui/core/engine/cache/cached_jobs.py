"""Jobs that look for their result before they work it out. All of it happens in the workers."""

import itertools
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from probe_tui.core.engine.cache.file_state import FileState, digest, find_file_state
from probe_tui.core.engine.cache.result_cache import ResultCache
from probe_tui.core.engine.jobs import PairJob, PairResult
from probe_tui.core.engine.scheduler import Job
from probe_tui.core.engine.version import code_version, version_is_certain
from probe_tui.core.measure import native
from probe_tui.core.table.batch import Update
from probe_tui.core.table.columns import State, UpdateBasis
from probe_tui.core.table.schema import MeasuredColumns

FORMAT_VERSION = 1

T = TypeVar("T")


@dataclass
class CachedPairJob(Job):
    """Its result comes with the state of its files, under which those of its follow-ups may be kept.

    A stored result travels as it lies, pickled.
    """

    job: PairJob
    cache: ResultCache | None
    settle_seconds: float
    formats: tuple[tuple[str, str], ...]  # each side's name and version
    rebuild: bool = False  # the stored result would not load

    def __post_init__(self) -> None:
        self.step, self.rank = self.job.step, self.job.rank

    def run(self) -> tuple[PairResult | bytes, FileState | None]:
        if self.cache is None or (file_state := self._file_state()) is None:
            return self.job.run(), None
        if self.rebuild or (packed := self.cache.load(file_state.key)) is None:
            result = self.job.run()
            if not file_state.stands():
                return result, None
            packed = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
            if result.is_cacheable:
                self.cache.store(file_state.key, packed)
        return packed, file_state.thinned()

    def failed(self, reason: str) -> tuple[PairResult, None]:
        return self.job.failed(reason), None

    def _file_state(self) -> FileState | None:
        try:
            if not version_is_certain():
                return None
            files = (file for source in (*self.job.golden, *self.job.test) for file in source.files())
            return find_file_state(files, self._work(), self.settle_seconds)
        except Exception:  # noqa: BLE001 - reading will report what is wrong with the source
            return None

    def _work(self) -> Any:
        """All but the files that decides the result. An option counts unless it is known not to."""
        options = self.job.options
        measuring = replace(
            options,
            steps=options.steps if self.step is None else None,
            categories=frozenset(),  # a set has no fixed order
            precision=None,
            jobs=None,
            cache=False,
            scheduler=None,
        )
        return _versions(), self.formats, replace(self.job, options=measuring), sorted(options.categories)


@dataclass
class CachedSecondLook(Job):
    """Its entry counts rows from 0, since their numbers in the table depend on which job finished first."""

    job: Any  # an ExplainJob or an UpdateJob: it has items, and each has rows
    cache: ResultCache
    file_state: FileState

    def __post_init__(self) -> None:
        self.step, self.rank = self.job.step, self.job.rank

    def run(self) -> list[Update]:
        numbers = itertools.count()
        items = [replace(item, rows=[next(numbers) for _ in item.rows]) for item in self.job.items]
        updates = CachedRowJob(replace(self.job, items=items), self.cache, self.file_state).run()
        rows = [row for item in self.job.items for row in item.rows]
        return [replace(update, rows=[rows[number] for number in update.rows]) for update in updates]

    def failed(self, reason: str) -> list[Update]:
        updates: list[Update] = self.job.failed(reason)
        return updates

    def split(self) -> Sequence[Job]:
        return [replace(self, job=replace(self.job, items=[item])) for item in self.job.items]


@dataclass
class CachedRowJob(Job):
    """Measures or explains rows that came from `file_state`."""

    job: Job
    cache: ResultCache
    file_state: FileState

    def __post_init__(self) -> None:
        self.step, self.rank, self.elements = self.job.step, self.job.rank, self.job.elements

    def run(self) -> list[Update]:
        key = self._key()
        if key is not None and (stored := unpack(self.cache.load(key), list)) is not None:
            return stored
        updates: list[Update] = self.job.run()
        if key is not None and self.file_state.stands() and _all_were_read(updates):
            self.cache.store(key, pickle.dumps(updates, pickle.HIGHEST_PROTOCOL))
        return updates

    def failed(self, reason: str) -> Any:
        return self.job.failed(reason)

    def split(self) -> Sequence[Job]:
        return [replace(self, job=piece) for piece in self.job.split()]

    def _key(self) -> str | None:
        try:
            return digest((_versions(), self.file_state.key, self.job)) if version_is_certain() else None
        except (OSError, ValueError, RecursionError):  # a cycle cannot be taken by value
            return None


def _all_were_read(updates: list[Update]) -> bool:
    """A read may fail for a cause that passes."""
    found = (MeasuredColumns(update.batch.size, update.batch.columns) for update in updates)
    return not any(
        ((rows.state == State.UNREADABLE) | (rows.update_basis == UpdateBasis.UNKNOWN)).any()
        for rows in found
    )


def unpack(packed: bytes | None, kind: type[T]) -> T | None:
    """A stored result, or None if it will not load, whatever its checksum said."""
    try:
        result = None if packed is None else pickle.loads(packed)
    except Exception:  # noqa: BLE001 - unpickling can raise anything
        return None
    return result if isinstance(result, kind) else None


def _versions() -> tuple[int, str, str, str, str]:
    return FORMAT_VERSION, code_version(), sys.version, np.__version__, native.describe()
