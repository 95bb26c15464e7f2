"""Views that keep some elements of one array."""

from collections.abc import Sequence

import numpy as np

from probe_tui.core.views.base import Index, View, with_length, with_span
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, LazyArray, Window, shape_of

_DENSE = 4  # up to this many times the wanted rows are read in one piece


class Sliced(View):
    def __init__(self, parts: Sequence[LazyArray], window: Window) -> None:
        super().__init__(parts, shape_of(window))
        (self._source,), self._window = parts, window
        shape = self._source.shape
        if len(window) != len(shape) or not all(
            0 <= s.start <= s.stop <= n for s, n in zip(window, shape, strict=True)
        ):
            spans = ", ".join(f"{span.start}:{span.stop}" for span in window)
            raise DumpError(f"shape {list(shape)} has no slice [{spans}]")
        self.keeps_rows = self.shape[-1:] == shape[-1:]

    def window(self, index: Window) -> Array:
        spans = zip(self._window, index, strict=True)
        return self._source.window(tuple(slice(o.start + i.start, o.start + i.stop) for o, i in spans))

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        axes = list(zip(index, self._window or (slice(0, 1),), strict=True))
        inside = np.logical_and.reduce([(at >= span.start) & (at < span.stop) for at, span in axes])
        return inside, [at[inside] - span.start for at, span in axes]


class Gathered(View):
    def __init__(self, parts: Sequence[LazyArray], indices: Array, axis: int) -> None:
        (self._source,), self._indices, self._axis = parts, indices, axis
        shape = self._source.shape
        if axis >= len(shape) or (len(indices) and not 0 <= indices.min() <= indices.max() < shape[axis]):
            raise DumpError(f"shape {list(shape)} lacks an index that is asked of its axis {axis}")
        super().__init__(parts, with_length(shape, axis, len(indices)))
        self.keeps_rows = axis < len(shape) - 1

    def window(self, index: Window) -> Array:
        axis, wanted = self._axis, self._indices[index[self._axis]]
        first, stop = (int(wanted.min()), int(wanted.max()) + 1) if len(wanted) else (0, 0)
        if stop - first <= _DENSE * len(wanted):
            return self._source.window(with_span(index, axis, first, stop)).take(wanted - first, axis)
        # Mapped anew each time, so that the pages touched do not stay resident.
        mapped = self._source.load()[with_span(index, axis, 0, self._source.shape[axis])]
        return np.moveaxis(np.moveaxis(mapped, axis, 0)[wanted], 0, axis)

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        order = np.argsort(self._indices, kind="stable")
        first, stop = (
            np.searchsorted(self._indices[order], index[self._axis], side) for side in ("left", "right")
        )
        kept = np.repeat(np.arange(len(first)), stop - first)  # as often as it is asked for
        moved = [at[kept] for at in index]
        moved[self._axis] = order[first[kept] + np.arange(len(kept)) - np.searchsorted(kept, kept)]
        return kept, moved


class Blanked(View):
    keeps_rows = False

    def __init__(self, parts: Sequence[LazyArray], kept: Array) -> None:
        super().__init__(parts, parts[0].shape)
        self._kept = np.broadcast_to(kept, self.shape)

    def window(self, index: Window) -> Array:
        return np.where(self._kept[index], self.parts[0].window(index), np.zeros((), self.dtype))

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        kept = self._kept[tuple(index)]
        return kept, [at[kept] for at in index]
