"""Notices are plain text. Those that change the first line have a type of their own."""

import re
from collections.abc import Iterable, Sequence

from probe_tui.parsers.errors import TransientProblem, file_problem


class LossNotice(str):
    """Says that something was damaged or left out, although no row may fail for it."""

    __slots__ = ()


class FirstLineNotice(LossNotice):
    """Short, and so grave that the first line of a pass quotes it."""

    __slots__ = ()


class TransientNotice(LossNotice):
    """Tells of a `TransientProblem`."""

    __slots__ = ()


class SamePathNotice(str):
    """Says that a run is compared with itself."""

    __slots__ = ()


class LittlePairsNotice(str):
    """Says why most rows have no partner, which then is the first line."""

    __slots__ = ()


def unreadable_notice(file: str, error: BaseException, consequence: str = "") -> LossNotice:
    problem = file_problem(error)
    kind = TransientNotice if isinstance(problem, TransientProblem) else LossNotice
    return kind(f"{file}: {problem}" + f"; {consequence}" * bool(consequence))


def silent_log_notices(
    logs: Iterable[str], others: Iterable[str], number: re.Pattern[str]
) -> list[LossNotice]:
    """For the `others` that are named like one of the `logs` but for a number, as another rank's is."""
    patterns = {number.sub("0", name) for name in logs}
    return [
        LossNotice(f"{name}: named like the other logs, but no tensor was found in it")
        for name in others
        if number.sub("0", name) in patterns
    ]


def first_of(names: Sequence[str | int], shown: int = 1) -> str:
    """Such as "a.npy and 3 more"."""
    return ", ".join(map(str, names[:shown])) + f" and {len(names) - shown:,} more" * (len(names) > shown)


def labelled(label: str, notice: str) -> str:
    """Says which run it is about, and keeps its type."""
    return type(notice)(f"{label} {notice}") if label else notice


def is_transient(text: str) -> bool:
    return isinstance(text, TransientProblem | TransientNotice)
