"""A two-dimensional cut through an N-d array, and a cursor in it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.lazy import Shape, Window


@dataclass(frozen=True)
class Plane:
    shape: Shape
    cursor: tuple[int, ...]
    row_axis: int | None  # None where the array has too few axes
    column_axis: int | None

    @classmethod
    def through(cls, shape: Shape, cursor: tuple[int, ...] = ()) -> "Plane":
        """Over the last two axes that are longer than 1. A lone axis runs downwards."""
        if len(cursor) != len(shape):
            cursor = (0,) * len(shape)
        long_axes = [axis for axis, length in enumerate(shape) if length > 1] or list(range(len(shape)))[-1:]
        axes: list[int | None] = [*long_axes[-2:], None, None]
        return cls(shape, cursor, axes[0], axes[1]).at(cursor)

    @property
    def height(self) -> int:
        return 1 if self.row_axis is None else self.shape[self.row_axis]

    @property
    def width(self) -> int:
        return 1 if self.column_axis is None else self.shape[self.column_axis]

    @property
    def row(self) -> int:
        return 0 if self.row_axis is None else self.cursor[self.row_axis]

    @property
    def column(self) -> int:
        return 0 if self.column_axis is None else self.cursor[self.column_axis]

    @property
    def label(self) -> str:
        """Such as `[1, :, :]`."""
        free = (self.row_axis, self.column_axis)
        return f"[{', '.join(':' if axis in free else str(index) for axis, index in enumerate(self.cursor))}]"

    def at(self, cursor: tuple[int, ...]) -> "Plane":
        inside = (max(0, min(index, length - 1)) for index, length in zip(cursor, self.shape, strict=True))
        return replace(self, cursor=tuple(inside))

    def moved(self, rows: int, columns: int) -> "Plane":
        by_axis = {self.row_axis: rows, self.column_axis: columns}
        return self.at(tuple(index + by_axis.get(axis, 0) for axis, index in enumerate(self.cursor)))

    def sliced(self, indices: Mapping[int, int]) -> "Plane":
        """With these axes fixed, and the last two of the others shown. One that is left runs sideways."""
        cursor = tuple(indices.get(axis, index) for axis, index in enumerate(self.cursor))
        free = [axis for axis, length in enumerate(self.shape) if length > 1 and axis not in indices]
        if not free:
            return self.at(cursor)
        return Plane(self.shape, cursor, free[-2] if len(free) > 1 else None, free[-1])

    def turned(self, slices: int) -> "Plane":
        """The next or previous slice, counting through the fixed axes like an odometer."""
        cursor, carry = list(self.cursor), slices
        for axis in reversed(range(len(cursor))):
            if axis not in (self.row_axis, self.column_axis):
                carry, cursor[axis] = divmod(cursor[axis] + carry, self.shape[axis])
        return replace(self, cursor=tuple(cursor))

    def window(self, rows: range, columns: range) -> Window:
        spans = {self.row_axis: rows, self.column_axis: columns}
        chosen = (spans.get(axis, range(index, index + 1)) for axis, index in enumerate(self.cursor))
        return tuple(slice(span.start, span.stop) for span in chosen)

    def parse(self, text: str) -> "Plane":
        """`1,4,9` moves the cursor. `:,0,:` picks the axes to show, and `4:` also says where to start."""
        parts = [part.strip() for part in text.strip().strip("[]()").split(",") if part.strip()]
        if "..." in parts:
            at = parts.index("...")
            parts[at : at + 1] = [":"] * (len(self.shape) - len(parts) + 1)
        if len(parts) > len(self.shape):
            raise ProbeError(f"{len(parts)} indices, but the shape is {list(self.shape)}")
        cursor, free = list(self.cursor), []
        for axis, part in enumerate(parts):
            start, colon, _ = part.partition(":")
            if colon:
                free.append(axis)
            if start.strip():
                cursor[axis] = self._index(start, axis)
        if not free and len(parts) == len(self.shape):
            return self.at(tuple(cursor))
        free += range(len(parts), len(self.shape))
        axes: list[int | None] = [*free[-2:], None, None]
        return Plane(self.shape, tuple(cursor), axes[0], axes[1])

    def _index(self, text: str, axis: int) -> int:
        length = self.shape[axis]
        try:
            index = int(text)
        except ValueError:
            raise ProbeError(f"{text!r} is no index; write for example 1,4,9 or :,0,:") from None
        if not -length <= index < length:
            raise ProbeError(f"axis {axis} has {length} elements, so there is no index {index}")
        return index % length
