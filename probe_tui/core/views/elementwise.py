"""A view that computes each element from those at the same place in its parts."""

from collections.abc import Callable, Sequence

import numpy as np

from probe_tui.core.views.base import Index, View
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import is_narrow_float, name_of
from probe_tui.parsers.model.lazy import Array, LazyArray, PrintedArray, Window, shape_of


class Elementwise(View):
    """The parts are broadcast as in NumPy. Narrow floats are computed in fp32, and integers in 64 bits."""

    def __init__(self, parts: Sequence[LazyArray], function: Callable[..., Array]) -> None:
        try:
            super().__init__(parts, np.broadcast_shapes(*(part.shape for part in parts)))
        except ValueError:
            shapes = " and ".join(str(list(part.shape)) for part in parts)
            raise DumpError(f"the shapes {shapes} do not fit together") from None
        self._function = function
        try:
            self.dtype = self._apply([np.ones(1, part.dtype) for part in parts]).dtype
        except (TypeError, ValueError, OverflowError):
            dtypes = " and ".join(name_of(part.dtype) for part in parts)
            raise DumpError(f"that cannot be computed from {dtypes} values") from None

    def window(self, index: Window) -> Array:
        def read(part: LazyArray) -> Array:
            spans = zip(index[len(index) - len(part.shape) :], part.shape, strict=True)
            return part.window(tuple(slice(0, 1) if length == 1 else span for span, length in spans))

        return np.broadcast_to(self._apply(list(map(read, self.parts))), shape_of(index))

    def destinations(self, part: int, index: Index) -> tuple[Array, Index]:
        return np.arange(len(index[0])), index

    def of_printed(self, parts: Sequence[PrintedArray]) -> PrintedArray:
        """Of the cells that all parts printed. The row sums no longer hold."""
        places = parts[0].places
        for part in parts:
            if part.shape != self.shape:
                raise DumpError("printed cells of different shapes cannot be combined")
            places = np.intersect1d(places, part.places)
        values = self._apply([part.values[np.searchsorted(part.places, places)] for part in parts])
        return PrintedArray(self.shape, places, values.astype(np.float64), parts[0].resolution)

    def _apply(self, operands: list[Array]) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._function(*map(_widened, operands)))


def _widened(values: Array) -> Array:
    if is_narrow_float(name_of(values.dtype)):
        return values.astype(np.float32)
    return values.astype(np.int64) if values.dtype.kind in "biu" and values.dtype.itemsize < 8 else values
