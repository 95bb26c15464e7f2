"""Arrays whose files do not say all about them, so that the other run may have to."""

from abc import abstractmethod

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import ArrayRef, LazyArray


class TextArray(LazyArray):
    """Its dtype is a guess from its digits, and its axes may have been merged to fit into lines."""


class Headerless(ArrayRef):
    """Elements with no word of their type or shape."""

    path: str
    byte_count: int

    @abstractmethod
    def typed(self, dtype: str) -> LazyArray:
        """With one axis. Raises DumpError unless the bytes are a whole number of elements."""

    def resolve(self) -> LazyArray:
        raise DumpError("it has no header; give its element type with --raw-dtype")
