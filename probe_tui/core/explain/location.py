"""Says where in a tensor its error lies, such as "from token 17 on" or "only head 5"."""

from dataclasses import dataclass

import numpy as np

from probe_tui.core.measure.axes import axis_nouns, head_of, standing_out, stretch_of
from probe_tui.core.measure.rows import Grid
from probe_tui.core.measure.values import Figures, row_errors
from probe_tui.core.phrases import format_numbers
from probe_tui.parsers.model.lazy import Array, ArrayRef, Shape

_MOST_LISTED = 24  # characters


@dataclass
class Locate:
    rows: list[int]  # of the table: the tensor and its copies
    golden: ArrayRef
    test: ArrayRef
    scale: float
    name: str  # with its module and op, which tell what the axes are
    quiet: float  # an error that rounding explains

    def run(self) -> Figures:
        shape = self.golden.resolve().shape
        if (errors := row_errors(self.golden, self.test, self.scale)) is None:
            return {}
        found = {
            axis: (*split, words)
            for axis, (by_index, words) in enumerate(
                zip(errors.errors_by_axis(), self._axes(shape, errors.grid), strict=True)
            )
            if words and (split := standing_out(by_index, self.quiet))
        }
        if not found:
            return {}
        clearest = max(found, key=lambda axis: (found[axis][0], axis))
        # A position and a sample together name a row.
        chosen = [axis for axis in (2, 0) if axis in found] if clearest in (0, 2) else [clearest]
        parts = [self._words(found[axis][1], found[axis][2]) for axis in chosen]
        if not (parts := list(filter(None, parts))):
            return {}
        return {"location": " of ".join([parts[0], *(part.removeprefix("only ") for part in parts[1:])])}

    def _axes(self, shape: Shape, grid: Grid) -> tuple[str, ...]:
        """What one index of each axis of the grid is called. Empty where it merges several axes."""
        nouns = axis_nouns(self.name, shape)
        if tuple(grid) == shape:
            return tuple(noun or f"axis-{axis} slice" for axis, noun in enumerate(nouns))
        samples, positions, features = ("", "", "", *nouns)[-3:]
        return samples, "", positions, features

    def _words(self, is_off: Array, noun: str) -> str:
        indices, length = np.flatnonzero(is_off), len(is_off)
        if len(indices) == 1:
            return f"only {noun} {indices[0]}"
        if stretch := stretch_of(is_off):
            first, last = stretch[0], stretch[-1]
            if (head := head_of(stretch, length, noun, self.name)) is not None:
                return f"only head {head} ({noun}s {first}-{last})"
            if last == length - 1 and noun in ("token", "position", "row"):
                return f"from {noun} {first} on"
            return f"only {noun}s {first}-{last}"
        if 2 * len(indices) > length:
            return ""  # that is the whole tensor, less a few small parts
        listed = format_numbers(indices.tolist())
        return (
            f"only {noun}s {listed}"
            if len(listed) <= _MOST_LISTED
            else f"{len(indices):,} of {length:,} {noun}s"
        )
