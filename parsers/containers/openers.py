"""Threads that open files for one reader, within what the process's limits leave to spare."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.files import open_descriptor

MOST_THREADS = 96  # at 5 ms an open, they bring small files about as fast as those are read
MOST_AHEAD = 256  # files. With more than there are threads, a thread need not wait for the reader
_RESERVED_DESCRIPTORS = 16  # for what the reader opens itself
_SHARE_OF_THREADS = 64  # that limit counts all of a user's processes, among them up to 16 workers
_ADDRESSES_PER_THREAD = 1 << 29  # its stack and its malloc arena reserve a seventh of that

_Reply = SimpleQueue[int | None]
_unclaimed: set[_Reply] = set()  # of all readers, since a Dask worker runs several in one process


def try_open(path: str) -> int | None:
    """None on any failure, a shortage too: whoever needs the file will try again, and say why not."""
    try:
        return open_descriptor(path)
    except (OSError, ProbeError, MemoryError, ValueError):  # the last for a name that no file can have
        return None


def close_all(descriptors: dict[str, int]) -> None:
    while descriptors:
        os.close(descriptors.popitem()[1])


def spare_descriptors() -> int:
    """How many files may be open for the reader, and as many again ahead of it."""
    try:
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return 0
    return _share_of("RLIMIT_NOFILE", 3, lowest_free + _RESERVED_DESCRIPTORS)


def _share_of(kind: str, divisor: int, taken: int = 0) -> int:
    import resource  # not at the top, since Windows has none

    limit = resource.getrlimit(getattr(resource, kind))[0]
    if limit == resource.RLIM_INFINITY:
        return MOST_AHEAD
    return max(min((limit - taken) // divisor, MOST_AHEAD), 0)


class Openers:
    """Starts no thread until it is asked."""

    def __init__(self, most_open: int) -> None:
        self._most_open = most_open
        self._most_threads = min(
            MOST_THREADS,
            _share_of("RLIMIT_NPROC", _SHARE_OF_THREADS),
            _share_of("RLIMIT_AS", _ADDRESSES_PER_THREAD),
        )
        self._requests: SimpleQueue[tuple[str, _Reply] | None] = SimpleQueue()
        self._batches: deque[dict[str, _Reply]] = deque()
        self._threads = 0

    def ask(self, paths: Sequence[str]) -> bool:
        """Have a batch of files opened. False if there is no room for them now."""
        if len(_unclaimed) + len(paths) > self._most_open:
            return False
        self._start_threads(sum(map(len, self._batches)) + len(paths))
        if not self._threads:
            return False
        replies: dict[str, _Reply] = {path: SimpleQueue() for path in paths}
        for request in replies.items():
            self._requests.put(request)
        self._batches.append(replies)
        _unclaimed.update(replies.values())
        return True

    def collect(self, opened: dict[str, int]) -> None:
        """Wait for the oldest batch, whose files are then the caller's to close."""
        replies = self._batches[0]
        while replies:
            path, reply = replies.popitem()  # the last comes last, so this thread sleeps only once
            _unclaimed.discard(reply)
            if (descriptor := reply.get()) is not None:
                opened[path] = descriptor
        self._batches.popleft()

    def close(self) -> None:
        for _ in range(self._threads):
            self._requests.put(None)
        opened: dict[str, int] = {}
        while self._batches:
            self.collect(opened)
            close_all(opened)

    def _start_threads(self, count: int) -> None:
        try:
            while self._threads < min(count, self._most_threads):
                threading.Thread(target=self._serve, name="opener", daemon=True).start()
                self._threads += 1
        except (RuntimeError, MemoryError):  # the system allows no more
            self._most_threads = self._threads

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
