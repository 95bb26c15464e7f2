"""What a container is given, and what it gives back."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.model.lazy import LazyArray, Shape
from probe_tui.parsers.model.slots import Scalar

HEAD_BYTES = 1024  # covers a zip's first member name, and an HDF5 signature behind MATLAB's preamble
UNREAD = "(unread bytes)"  # the key of the member that stands for them


class OpenFile(NamedTuple):
    """A file while its members are listed."""

    path: str
    root: str  # the dump's folder, which links may not leave
    descriptor: int
    size: int
    head: bytes  # the first bytes from `start` on
    start: int  # above 0 where something else was saved into the file before
    zip_ends: dict[int, int]  # by start, for the archives that have been found in it

    def read(self, position: int, count: int) -> bytes:
        """Fewer bytes only where the file ends."""
        count, in_head = min(count, self.size - position), position - self.start
        if 0 <= in_head <= len(self.head) - count:
            return self.head[in_head : in_head + count]
        data = b""
        while len(data) < count and (
            more := os.pread(self.descriptor, count - len(data), position + len(data))
        ):
            data += more
        return data

    def from_position(self, start: int) -> "OpenFile":
        head = self.read(start, HEAD_BYTES)
        return OpenFile(self.path, self.root, self.descriptor, self.size, head, start, self.zip_ends)


class Member(NamedTuple):
    """One entry of a file: an array, a scalar, or the reason why it is neither."""

    key: str  # empty where the file holds one unnamed array
    array: LazyArray | None = None
    scalar: Scalar | None = None
    problem: str = ""
    attribute: bool = False  # attached to another entry. Most formats have no place for one
    placement: str = ""  # of a DTensor, as in `Slot`
    mesh: Shape | None = None


class Contents(NamedTuple):
    """What one call of a writer put into a file."""

    members: list[Member]
    end: int  # the position after its last byte
    settings: Mapping[str, str] = {}  # what the file says about itself, such as a date
    unused: Sequence[str] = ()  # files beside it that are named like its own, but that it does not refer to
    is_any_object: bool = False  # scripts keep their notes in this kind of file too


def join_key(*parts: str) -> str:
    return "/".join(filter(None, parts))


def distinct(name: str, taken: Counter[str]) -> str:
    """`name`, then `name#2` and `name#3`."""
    free = name
    while free in taken:
        taken[name] += 1
        free = f"{name}#{taken[name]}"
    taken[free] = 1
    return free


def array_member(key: str, build: Callable[[], LazyArray]) -> Member:
    """The array, or its problem: one damaged entry does not cost the others."""
    try:
        return Member(key, build())
    except DumpError as error:
        return Member(key, problem=file_problem(error))


def unread_bytes(count: int, where: str) -> list[Member]:
    """The failing entry for bytes that no other accounts for, if there are any."""
    amount = "1 byte" if count == 1 else f"{count:,} bytes"
    return [Member(UNREAD, problem=f"{amount} {where} could not be read as an array")] if count > 0 else []


def uncovered(spans: Iterable[tuple[int, int]], stop: int) -> int:
    """The bytes before `stop` that lie in no span."""
    count = start = 0
    for first, after in (*sorted(spans), (stop, stop)):
        count += max(min(first, stop) - start, 0)
        start = max(start, after)
    return count
