"""Opens each array file once for a piece of work, and ahead of it where opening is slow.

On a network file system every open waits for the server. Threads then open the next files while the
caller works on one. They do nothing else, so no reader needs to be safe for threads.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import TypeVar

from probe_tui.parsers.containers.openers import Openers, close_all, spare_descriptors, try_open
from probe_tui.parsers.files import open_descriptor

T = TypeVar("T")
R = TypeVar("R")

_SLOW_SECONDS = 2e-4  # a local open takes a fiftieth of that. Below it, a thread costs more than it saves
_SLOW_IN_A_ROW = 3  # one may only have lost the CPU
_FILES_PER_BATCH = 16  # system calls and Python both run faster when they do not take turns
_BATCHES_PER_TIMING = 128

_held: ContextVar[Mapping[str, int] | None] = ContextVar("held", default=None)


class Descriptor:
    """A file's descriptor within a `with` block. It may be shared, so read it by position only."""

    __slots__ = ("_is_own", "number")

    def __init__(self, path: str) -> None:
        held = _held.get()
        if held and path in held:
            self.number, self._is_own = held[path], False
        else:
            self.number, self._is_own = open_descriptor(path), True

    def __enter__(self) -> int:
        return self.number

    def __exit__(self, *_: object) -> None:
        if self._is_own:
            os.close(self.number)


def map_with_files_open(
    work: Callable[[T], R], items: Iterable[T], paths_of: Callable[[T], Iterable[str]]
) -> list[R]:
    """`work` of each item in turn, during which `Descriptor` finds that item's files open.

    The paths are only a hint. A file that will not open is left to the work, which then meets the error.
    """
    spare = spare_descriptors()
    batches = list(_batches(items, paths_of, spare))
    results: list[R] = []
    held: dict[str, int] = {}
    token, openers, asked = _held.set(held), Openers(spare), 0
    try:
        for number, (paths, batch) in enumerate(batches):
            asked = max(asked, number)
            while _pace.is_slow and asked < len(batches) and openers.ask(batches[asked][0][_timed(asked) :]):
                asked += 1
            _pace.open_into(held, paths[: _timed(number)] if number < asked else paths)
            if number < asked:
                openers.collect(held)
            results += map(work, batch)
            close_all(held)
    finally:
        _held.reset(token)
        close_all(held)
        openers.close()
    return results


def _batches(
    items: Iterable[T], paths_of: Callable[[T], Iterable[str]], most_open: int
) -> Iterator[tuple[list[str], list[T]]]:
    """Each with its files, or the first of very many."""
    full = min(_FILES_PER_BATCH, most_open // 2)
    paths: dict[str, None] = {}
    batch: list[T] = []
    for item in items:
        batch.append(item)
        for path in paths_of(item):
            paths[path] = None
        if len(paths) >= full:
            yield list(paths)[:most_open], batch
            paths, batch = {}, []
    if batch:
        yield list(paths), batch


def _timed(batch: int) -> int:
    """How many of a batch's files are not left to the threads, whose opens also wait for each other."""
    return 0 if batch % _BATCHES_PER_TIMING else 1


class _Pace:
    """How opening went lately. It outlasts a job, since the next one reads from the same storage."""

    _slow_opens = 0  # in a row

    @property
    def is_slow(self) -> bool:
        return self._slow_opens >= _SLOW_IN_A_ROW

    def open_into(self, held: dict[str, int], paths: Iterable[str]) -> None:
        for path in paths:
            began = time.perf_counter()
            if (descriptor := try_open(path)) is not None:
                held[path] = descriptor
                self._slow_opens = self._slow_opens + 1 if time.perf_counter() - began > _SLOW_SECONDS else 0


_pace = _Pace()
