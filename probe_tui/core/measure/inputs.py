"""One side's array, read so that whatever goes wrong is blamed on that side."""

from collections.abc import Iterator

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray

_TEXT_KINDS = "USOT"


class Unreadable(Exception):
    """Its arguments are the side and the cause."""


class Input:
    def __init__(self, side: str, ref: ArrayRef) -> None:
        self.side = side
        try:
            self.array: LazyArray = ref.resolve()
        except (OSError, DumpError) as error:
            raise Unreadable(side, file_problem(error)) from None
        self.dtype = name_of(self.array.dtype)
        self.is_text = self.array.dtype.kind in _TEXT_KINDS

    def chunks(self, size: int) -> Iterator[Array]:
        try:
            yield from self.array.chunks(size)
        except (OSError, DumpError) as error:
            raise Unreadable(self.side, file_problem(error)) from None
