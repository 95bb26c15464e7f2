"""What a container is given, and what it gives back."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.lazy import LazyArray
from probe_tui.parsers.records import Scalar


class OpenFile(NamedTuple):
    """A file while its members are listed."""

    path: str
    root: str  # the dump's folder, which links may not leave
    stream: BinaryIO
    size: int
    head: bytes


class Member(NamedTuple):
    """One entry of a file: an array, a scalar, or the reason why it is neither."""

    key: str  # empty where the file holds one unnamed array
    array: LazyArray | None = None
    scalar: Scalar | None = None
    problem: str = ""


def join_key(*parts: str) -> str:
    return "/".join(part for part in parts if part)


def array_member(key: str, build: Callable[[], LazyArray]) -> Member:
    """The array, or its problem: one damaged entry does not cost the others."""
    try:
        return Member(key, build())
    except DumpError as error:
        return Member(key, problem=str(error))
