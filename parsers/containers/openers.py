"""Threads that open files for one reader, within what the process's limits leave to spare."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_descriptor

MOST_AHEAD = 64  # files, and so threads. At 5 ms an open, they come about as fast as small ones are read
_SPARE_DESCRIPTORS = 16  # for what the reader opens itself
_SHARE_OF_THREADS = 64  # that limit counts all of a user's processes, among them up to 16 workers
_ADDRESSES_PER_THREAD = 1 << 29  # its stack and its malloc arena reserve a seventh of that

_Reply = SimpleQueue[int | None]
_unclaimed: set[_Reply] = set()  # of all readers, since a Dask worker runs several in one process


def try_open(path: str) -> int | None:
    try:
        return open_descriptor(path)
    except (OSError, DumpError, MemoryError, ValueError):  # the last for a name that no file can have
        return None


class Openers:
    """Starts no thread until it is asked. Turns are collected in the order in which they were asked for."""

    def __init__(self) -> None:
        self._requests: SimpleQueue[tuple[str, _Reply] | None] = SimpleQueue()
        self._turns: deque[tuple[int, dict[str, _Reply]]] = deque()
        self._threads = self._waiting = 0
        self._most: int | None = None

    def ask(self, turn: int, paths: Sequence[str], descriptors_in_use: int) -> bool:
        """Have a turn's files opened, or the first of very many. False if there is no room for them now."""
        if self._most is None:
            self._most = _most_ahead(descriptors_in_use)
        paths = paths[: self._most]
        if not self._most or len(_unclaimed) + len(paths) > self._most:
            return False
        if not self._start_threads(self._waiting + len(paths)):
            return False
        replies: dict[str, _Reply] = {path: SimpleQueue() for path in paths}
        self._turns.append((turn, replies))
        self._waiting += len(replies)
        _unclaimed.update(replies.values())
        for request in replies.items():
            self._requests.put(request)
        return True

    def collect(self, turn: int, opened: dict[str, int]) -> bool:
        """Wait for a turn's files, which are then the caller's to close. False if it was not asked for."""
        if not self._turns or self._turns[0][0] != turn:
            return False
        replies = self._turns[0][1]
        for path, reply in list(replies.items()):
            if (descriptor := reply.get()) is not None:
                opened[path] = descriptor
            _unclaimed.discard(replies.pop(path))
            self._waiting -= 1
        self._turns.popleft()
        return True

    def close(self) -> None:
        for _ in range(self._threads):
            self._requests.put(None)
        opened: dict[str, int] = {}
        while self._turns:
            self.collect(self._turns[0][0], opened)
            while opened:
                os.close(opened.popitem()[1])

    def _start_threads(self, count: int) -> bool:
        try:
            while self._threads < count:
                threading.Thread(target=self._serve, name="opener", daemon=True).start()
                self._threads += 1
        except (RuntimeError, MemoryError):  # the system allows no more
            self._most = self._threads
            return False
        return True

    def _serve(self) -> None:
        while request := self._requests.get():
            path, reply = request
            descriptor = None
            try:
                if (descriptor := try_open(path)) is not None:
                    with suppress(OSError):
                        os.pread(descriptor, 1, 0)  # the first page is another trip to the server
            finally:
                reply.put(descriptor)


def _most_ahead(descriptors_in_use: int) -> int:
    import resource  # local files never need it

    most = MOST_AHEAD
    for kind, taken, share in (
        (resource.RLIMIT_NOFILE, descriptors_in_use + _SPARE_DESCRIPTORS, 3),
        (resource.RLIMIT_NPROC, 0, _SHARE_OF_THREADS),
        (resource.RLIMIT_AS, 0, _ADDRESSES_PER_THREAD),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            most = min(most, (limit - taken) // share)
    return max(most, 0)
