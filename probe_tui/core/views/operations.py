"""Makes views. None reads anything, and each takes any other as its source.

    q = cut(permute(reshape(fused, (tokens, 3, width)), (1, 0, 2)), window)

A view of printed cells is printed cells again. Whatever does not fit raises DumpError once it is resolved.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from probe_tui.core.views.base import View
from probe_tui.core.views.combining import Joined, Scaled, Summed
from probe_tui.core.views.elementwise import Elementwise
from probe_tui.core.views.rearranging import Permuted, Reshaped
from probe_tui.core.views.selecting import Blanked, Gathered, Sliced
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray, Shape, Window


@dataclass
class Deferred(ArrayRef):
    """A view of arrays whose headers may not have been read yet."""

    kind: Callable[..., View]
    parts: Sequence[ArrayRef]
    arguments: tuple[Any, ...]

    def resolve(self) -> LazyArray:
        return self.kind([part.resolve() for part in self.parts], *self.arguments)


def reshape(array: ArrayRef, shape: Shape) -> ArrayRef:
    """The same elements in C order."""
    return _view(Reshaped, [array], shape)


def permute(array: ArrayRef, axes: tuple[int, ...]) -> ArrayRef:
    """As `numpy.transpose`."""
    return _view(Permuted, [array], axes)


def cut(array: ArrayRef, window: Window) -> ArrayRef:
    """A slice along each axis."""
    return _view(Sliced, [array], window)


def join(parts: Sequence[ArrayRef], axis: int, groups: int = 1) -> ArrayRef:
    """End to end. With three groups, parts that each hold a slice of q, k and v give all of q, k, then v."""
    return _view(Joined, parts, axis, (1,) * groups)


def join_unequal(parts: Sequence[ArrayRef], axis: int, proportions: tuple[int, ...]) -> ArrayRef:
    """As `join`, for groups whose lengths are in these proportions."""
    return _view(Joined, parts, axis, proportions)


def add(parts: Sequence[ArrayRef], divisor: int = 1) -> ArrayRef:
    """Summed in float64, and rounded once to the first part's dtype."""
    return _view(Summed, parts, divisor)


def gather(array: ArrayRef, indices: Array, axis: int = 0) -> ArrayRef:
    """As `numpy.take`."""
    return _view(Gathered, [array], indices, axis)


def scale(array: ArrayRef, factors: ArrayRef, divisor: int = 1) -> ArrayRef:
    """In fp32. Each factor is for a block of elements; a factor's axes are the array's first ones."""
    return _view(Scaled, [array, factors], divisor)


def blank(array: ArrayRef, kept: Array) -> ArrayRef:
    """Zeros wherever `kept`, which has the same axes and is broadcast, is False."""
    return _view(Blanked, [array], kept)


def compute(parts: Sequence[ArrayRef], function: Callable[..., Array]) -> ArrayRef:
    """Element by element."""
    return _view(Elementwise, parts, function)


def _view(kind: Callable[..., View], parts: Sequence[ArrayRef], *arguments: Any) -> ArrayRef:
    printed = [part.printed for part in parts]
    if all(printed):
        first, *rest = filter(None, printed)
        view = kind(printed, *arguments).of_printed([first, *rest])
        view.open_axes = first.open_axes if view.shape == first.shape else ()
        return view
    return Deferred(kind, parts, arguments)
