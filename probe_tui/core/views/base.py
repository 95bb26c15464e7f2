"""What all views have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import numpy as np

from probe_tui.parsers.model.lazy import Array, LazyArray, PrintedArray, Shape, Window

Index = Sequence[Array]  # of some elements: an array for each axis


class View(LazyArray):
    """A subclass says how to read a window, and where each element of a part ends up."""

    keeps_rows = True  # whatever lies along the last axis of a part stays together, and alone

    def __init__(self, parts: Sequence[LazyArray], shape: Shape) -> None:
        self.parts, self.shape, self.dtype = parts, shape, parts[0].dtype
        self.rounding = parts[0].rounding

    @abstractmethod
    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        """Which of these elements of a part the view holds, and at what index."""

    def of_printed(self, parts: Sequence[PrintedArray]) -> PrintedArray:
        """The view of parts of which a log printed only some cells."""
        places, values, slack = self._moved([(part.places, part.values, part.slack) for part in parts])
        printed = PrintedArray(self.shape, places, values, parts[0].resolution)
        printed.resolutions = None if parts[0].resolutions is None else slack
        if self.keeps_rows and self.shape and self.size:
            # A row goes wherever its first element goes.
            rows = [(part.sum_rows * part.shape[-1], part.sums, part.square_sums) for part in parts]
            firsts, printed.sums, printed.square_sums = self._moved(rows)
            printed.sum_rows = firsts // self.shape[-1]
        return printed

    def _moved(self, columns: Sequence[Sequence[Array]]) -> list[Array]:
        """Each part's flat places and what lies there, as the view's."""
        pieces = []
        for part, (places, *contents) in enumerate(columns):
            kept, index = self.destinations(part, np.unravel_index(places, self.parts[part].shape or (1,)))
            moved = np.ravel_multi_index(tuple(index), self.shape or (1,))
            pieces.append([moved, *(content[kept] for content in contents)])
        merged = [np.concatenate(column) for column in zip(*pieces, strict=True)]
        order = np.argsort(merged[0])
        return [column[order] for column in merged]


def axis_borders(shape: Shape) -> set[int]:
    """The sizes of its leading axes together. Joining neighbouring axes only takes some of these away."""
    return {1, *accumulate(shape, mul)}


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def with_span(index: Window, axis: int, start: int, stop: int) -> Window:
    return (*index[:axis], slice(start, stop), *index[axis + 1 :])
