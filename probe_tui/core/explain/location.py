"""Says where in a tensor its error lies, such as "from token 17 on" or "only head 5"."""

import re
from dataclasses import dataclass

import numpy as np

from probe_tui.core.measure.rows import Grid
from probe_tui.core.measure.values import Figures, row_errors
from probe_tui.core.phrases import format_numbers
from probe_tui.parsers.model.lazy import Array, ArrayRef, Shape

_CONTRAST = 2.5  # between the least error of the part that is off, and the largest of the rest
_NEARLY_ALL = 0.8  # of a stretch; its smallest rows may show no error
_MOST_LISTED = 24  # characters
_LEAST_HEAD = 4
# Transformers calls the linear layers of GPT-2 `Conv1D`, with a capital D.
_IMAGE = re.compile(r"conv(?!(?-i:1D))|pool|norm2d|batch_?norm", re.IGNORECASE)
_BY_HEAD = re.compile(r"attn|attention|matmul|softmax", re.IGNORECASE)
# Once heads are projected back, their channels are mixed.
_HEADS_SIDE_BY_SIDE = re.compile(
    r"(\b|_)([qkv]|query|key|value)(\b|_)|(o_proj|out_proj|attn\.c_proj|attention\.output).*\.input\.",
    re.IGNORECASE,
)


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
            if words and (split := _split(by_index, self.quiet))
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
        is_image = bool(_IMAGE.search(self.name))
        if tuple(grid) == shape:
            if is_image:
                return "sample", "channel", "row", "column"
            if _BY_HEAD.search(self.name):
                return "sample", "head", "token", "column"
            return tuple(f"axis-{axis} slice" for axis in range(4))
        if (grid.samples, grid.positions, grid.features) == shape:
            return ("sample", "", "channel", "position") if is_image else ("sample", "", "token", "channel")
        if (grid.positions, grid.features) == shape:
            return "", "", "row", "column"
        return "", "", "", "element" * ((grid.features,) == shape)

    def _words(self, is_off: Array, noun: str) -> str:
        indices, length = np.flatnonzero(is_off), len(is_off)
        first, last = int(indices[0]), int(indices[-1])
        width = last - first + 1
        if width == 1:
            return f"only {noun} {first}"
        if len(indices) >= _NEARLY_ALL * width and width < length:
            is_head = width >= _LEAST_HEAD and not first % width and not length % width
            if is_head and noun in ("channel", "column") and _HEADS_SIDE_BY_SIDE.search(self.name):
                return f"only head {first // width} ({noun}s {first}-{last})"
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


def _split(errors: Array, quiet: float) -> tuple[float, Array] | None:
    """The contrast, and which indices are off, if they stand clearly apart from a rest that is rounding."""
    ranked = np.sort(np.nan_to_num(errors))
    below, above = ranked[:-1], ranked[1:]
    # Equal indices would make any error an infinite contrast.
    contrasts = (
        above / np.maximum(below, quiet / _CONTRAST**4) * (below <= quiet) * (_CONTRAST * above > quiet)
    )
    if not len(contrasts) or contrasts[at := int(contrasts.argmax())] < _CONTRAST:
        return None
    return float(contrasts[at]), errors > below[at]
