"""A part is what one side puts into a pair: a tensor or the sum of two, after some steps."""

import math
from typing import NamedTuple

import numpy as np

from probe_tui.core.match.names import Layer
from probe_tui.core.match.ports.tensors import Side, Tensor
from probe_tui.core.views.base import with_length, with_span
from probe_tui.core.views.operations import add, cut, gather, permute, reshape
from probe_tui.parsers.model.lazy import Array, ArrayRef, Shape, whole
from probe_tui.parsers.model.view_steps import UNPADDED, Cut, Permute, Reshape, Step, Steps, Tokens, Trim


class Part(NamedTuple):
    side: Side
    slots: tuple[int, ...]
    steps: Steps = ()

    @property
    def tensor(self) -> Tensor:
        return self.side.tensor_of[self.slots[0]]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(self.side.tensor_of[slot] for slot in self.slots)

    @property
    def name(self) -> str:
        return self.side.names[self.slots[0]]

    @property
    def is_sum(self) -> bool:
        return len(self.slots) > 1

    @property
    def cut(self) -> Cut | None:
        return next((step for step in self.steps if isinstance(step, Cut)), None)

    @property
    def shape(self) -> Shape:
        return self.shapes[-1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layer(self) -> Layer:
        return self.side.layers[self.slots[0]]

    @property
    def shapes(self) -> list[Shape]:
        """Before each step, and after the last. Raises ValueError if a step does not fit."""
        tensor = self.tensor
        shapes = [tensor.shape]
        for step in self.steps:
            shapes.append(_shape_after(step, shapes[-1], tensor.kept))
        return shapes

    def fits(self) -> bool:
        tensor_of = self.side.tensor_of
        if any(slot not in tensor_of or tensor_of[slot].shape != self.tensor.shape for slot in self.slots):
            return False
        try:
            return bool(self.shapes)
        except ValueError:
            return False

    def then(self, steps: Steps) -> "Part":
        return Part(self.side, self.slots, self.steps + steps)

    def view(self, shape: Shape) -> ArrayRef:
        """Its elements in this shape."""
        array = add([tensor.array for tensor in self.tensors]) if self.is_sum else self.tensor.array
        shapes = self.shapes
        for step, before, after in zip(self.steps, shapes, shapes[1:], strict=False):
            match step:
                case Cut(axis, start, stop, 1):
                    array = cut(array, with_span(whole(before), axis % len(before), start, stop))
                case Cut(axis):
                    array = gather(array, _indices(step, before, np.arange(after[axis])), axis % len(before))
                case Trim(count):
                    start = _first_kept(step, before)
                    array = cut(array, with_span(whole(before), 1, start, start + abs(count)))
                case Reshape():
                    array = reshape(array, after)
                case Permute(axes):
                    array = permute(array, axes)
                case Tokens():
                    flat = reshape(array, (before[0] * before[1], *before[2:]))
                    array = gather(flat, _token_rows(step, before, self.tensor.kept))
        return array if shapes[-1] == shape else reshape(array, shape)

    def origins(self, places: Array) -> Array:
        """Where the elements at these flat places lie in its tensor."""
        shapes = self.shapes
        for step, before, after in reversed(list(zip(self.steps, shapes, shapes[1:], strict=False))):
            index = list(np.unravel_index(places, after))
            match step:
                case Cut(axis):
                    index[axis] = _indices(step, before, index[axis])
                    places = np.ravel_multi_index(tuple(index), before)
                case Permute(axes):
                    places = np.ravel_multi_index(tuple(index[at] for at in np.argsort(axes)), before)
                case Trim():
                    index[1] = index[1] + _first_kept(step, before)
                    places = np.ravel_multi_index(tuple(index), before)
                case Tokens():
                    width = math.prod(before[2:])
                    places = _token_rows(step, before, self.tensor.kept)[index[0]] * width + places % width
        return places


def whole_part(side: Side, tensor: Tensor) -> Part:
    return Part(side, (tensor.slots[0],))


def _shape_after(step: Step, shape: Shape, kept: Array | None) -> Shape:
    match step:
        case Cut(axis, start, stop, groups) if axis < len(shape) and not shape[axis] % groups:
            if start < stop <= shape[axis] // groups:
                return with_length(shape, axis % len(shape), (stop - start) * groups)
        case Trim(count) if len(shape) > 1 and 0 < abs(count) <= shape[1]:
            return with_length(shape, 1, abs(count))
        case Reshape(lengths):
            return np.broadcast_to(0, math.prod(shape)).reshape(lengths).shape  # which works out a -1
        case Permute(axes) if sorted(axes) == list(range(len(shape))):
            return tuple(shape[axis] for axis in axes)
        case Tokens() if len(shape) >= 2 and (
            step != UNPADDED or (kept is not None and kept.shape == shape[:2])
        ):
            return (len(_token_rows(step, shape, kept)), *shape[2:])
    raise ValueError(step)


def _first_kept(step: Trim, shape: Shape) -> int:
    return 0 if step.count_kept > 0 else shape[1] + step.count_kept


def _indices(step: Cut, shape: Shape, kept: Array) -> Array:
    """Where these indices of a slice lie along the axis that it was cut from."""
    group, within = np.divmod(kept, step.stop - step.start)
    indices: Array = group * (shape[step.axis] // step.groups) + step.start + within
    return indices


def _token_rows(step: Tokens, shape: Shape, kept: Array | None) -> Array:
    """Counted over batch and token together."""
    kept = kept if kept is not None and kept.shape == shape[:2] else np.ones(shape[:2], bool)
    if step == UNPADDED:
        return np.flatnonzero(kept)
    last: Array = np.arange(1, len(kept) + 1) * shape[1] - 1 - kept[:, ::-1].argmax(axis=1)
    return last
