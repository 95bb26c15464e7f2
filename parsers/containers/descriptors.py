"""Opens each array file once for a piece of work, and ahead of it where opening is slow.

On a network file system every open waits for the server. Threads then open the next files while the
caller works on one. They do nothing else, so no reader needs to be safe for threads.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from itertools import groupby
from typing import TypeVar

from probe_tui.parsers.containers.openers import Openers, try_open
from probe_tui.parsers.files import open_descriptor

T = TypeVar("T")
R = TypeVar("R")

_SLOW_SECONDS = 2e-4  # a local open takes a fiftieth of that. Below it, a thread costs more than it saves
_SLOW_IN_A_ROW = 3  # one may only have lost the CPU
_TIMED_EVERY = 2048  # threads also wait for each other, so only the caller's own opens tell the speed
_MOST_OPENED_DIRECTLY = 2  # one for each run. A view of many files has only one of them open at a time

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
    work: Callable[[T], R], items: Iterable[T], paths_of: Callable[[T], Sequence[str]]
) -> list[R]:
    """`work` of each item in turn, during which `Descriptor` finds that item's files open.

    The paths are only a hint. A file that will not open is left to the work, which then meets the error.
    """
    groups = [(paths, list(group)) for paths, group in groupby(items, paths_of)]
    results: list[R] = []
    held: dict[str, int] = {}
    token, openers, pace, asked = _held.set(held), Openers(), _pace, 0
    try:
        for turn, (paths, group) in enumerate(groups):
            if pace.slow_opens >= _SLOW_IN_A_ROW:
                asked = max(asked, turn + 1)
                while asked < len(groups) and (
                    asked % _TIMED_EVERY == 0 or openers.ask(asked, groups[asked][0], pace.descriptor)
                ):
                    asked += 1
            if not openers.collect(turn, held):
                pace.open_into(held, paths[:_MOST_OPENED_DIRECTLY])
            results += map(work, group)
            _close(held)
    finally:
        _held.reset(token)
        _close(held)
        openers.close()
    return results


def _close(held: dict[str, int]) -> None:
    while held:
        os.close(held.popitem()[1])


class _Pace:
    """How opening went lately. It outlasts a job, since the next one reads from the same storage."""

    slow_opens = 0  # in a row
    descriptor = 0  # the last one. All lower numbers were in use

    def open_into(self, held: dict[str, int], paths: Sequence[str]) -> None:
        for path in paths:
            began = time.perf_counter()
            if path not in held and (descriptor := try_open(path)) is not None:
                held[path] = self.descriptor = descriptor
                self.slow_opens = self.slow_opens + 1 if time.perf_counter() - began > _SLOW_SECONDS else 0


_pace = _Pace()
