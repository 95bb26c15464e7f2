"""Notices are plain text. Those that qualify a pass have a type of their own."""


class LossNotice(str):
    """Says that something was damaged or left out, although no row may fail for it."""

    __slots__ = ()


def prefixed(prefix: str, notice: str) -> str:
    return type(notice)(prefix + notice)
