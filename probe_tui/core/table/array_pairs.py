"""The ways to a row's arrays, as the table keeps them."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

from probe_tui.parsers.model.lazy import ArrayRef

_PAGE_ROWS = 256  # packed by the page, a row takes 30 bytes instead of 600


@dataclass(slots=True)
class ArrayPair:
    """Two views that meet element by element. `measure` has a subclass for each kind of evidence."""

    golden: ArrayRef | None = None
    test: ArrayRef | None = None
    holds_signs: ClassVar[bool] = False  # the arrays only say which elements are above zero

    def of_replica(self, rank: int) -> "ArrayPair":
        """Where several ranks hold the tensor whole, the pair of one of them."""
        return self

    def as_stored(self) -> "ArrayPair":
        """Before any value was changed for the comparison."""
        return self


Page = bytes | list[ArrayPair]  # arrays that are in memory already are left unpacked


def pack_arrays(pairs: Sequence[ArrayPair]) -> list[Page]:
    starts = range(0, len(pairs), _PAGE_ROWS)
    return [zlib.compress(pickle.dumps(pairs[start : start + _PAGE_ROWS]), 1) for start in starts]


def unpack_arrays(pages: Sequence[Page], rows: Iterable[int]) -> Iterator[ArrayPair]:
    """Rows in rising order cost one unpacking a page."""
    for number, on_page in groupby(rows, lambda row: row // _PAGE_ROWS):
        page = pages[number] if pages else [ArrayPair()] * _PAGE_ROWS
        pairs: list[ArrayPair] = pickle.loads(zlib.decompress(page)) if isinstance(page, bytes) else page
        yield from (pairs[row % _PAGE_ROWS] for row in on_page)
