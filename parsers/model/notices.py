"""Notices are plain text. Those that qualify a pass have a type of their own."""

from collections.abc import Sequence


class LossNotice(str):
    """Says that something was damaged or left out, although no row may fail for it."""

    __slots__ = ()


class FirstLineNotice(LossNotice):
    """Short, and so grave that the first line of a pass quotes it."""

    __slots__ = ()


def first_of(names: Sequence[str | int], shown: int = 1) -> str:
    """Such as "a.npy and 3 more"."""
    return ", ".join(map(str, names[:shown])) + f" and {len(names) - shown:,} more" * (len(names) > shown)


def prefixed(prefix: str, notice: str) -> str:
    return type(notice)(prefix + notice)
