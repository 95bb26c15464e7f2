"""What the axes of a tensor are called, and which indices along one stand out by their error."""

import re

import numpy as np

from probe_tui.core.measure.rows import Grid
from probe_tui.parsers.model.lazy import Array, Shape

CONTRAST = 2.5  # between the least error of the part that is off, and the largest of the rest
_NEARLY_ALL = 0.8  # of a stretch; its smallest rows may show no error
_LEAST_HEAD = 4
# Transformers calls the linear layers of GPT-2 `Conv1D`, with a capital D.
_IMAGE = re.compile(r"conv(?!(?-i:1D))|pool|norm2d|batch_?norm", re.IGNORECASE)
_BY_HEAD = re.compile(r"attn|attention|matmul|softmax", re.IGNORECASE)
# Once heads are projected back, their channels are mixed.
_HEADS_SIDE_BY_SIDE = re.compile(
    r"(\b|_)([qkv]|query|key|value)(\b|_)|(o_proj|out_proj|attn\.c_proj|attention\.output).*\.input\.",
    re.IGNORECASE,
)


def axis_nouns(name: str, shape: Shape) -> tuple[str, ...]:
    """What one index of each axis is called, or nothing. `name` includes the module and the op."""
    grid, is_image = Grid.of(shape), bool(_IMAGE.search(name))
    if tuple(grid) == shape and is_image:
        return "sample", "channel", "row", "column"
    if tuple(grid) == shape and _BY_HEAD.search(name):
        return "sample", "head", "token", "column"
    if (grid.samples, grid.positions, grid.features) == shape:
        return ("sample", "channel", "position") if is_image else ("sample", "token", "channel")
    if (grid.positions, grid.features) == shape:
        return "row", "column"
    return ("element",) if (grid.features,) == shape else ("",) * len(shape)


def standing_out(errors: Array, quiet: float) -> tuple[float, Array] | None:
    """The contrast, and which indices are off, if they stand clearly apart from a rest of at most `quiet`."""
    ranked = np.sort(np.nan_to_num(errors))
    below, above = ranked[:-1], ranked[1:]
    # Equal indices would make any error an infinite contrast.
    contrasts = above / np.maximum(below, quiet / CONTRAST**4) * (below <= quiet) * (CONTRAST * above > quiet)
    if not len(contrasts) or contrasts[at := int(contrasts.argmax())] < CONTRAST:
        return None
    return float(contrasts[at]), errors > below[at]


def stretch_of(is_off: Array) -> range | None:
    """The indices that are off, if they lie together and leave a rest."""
    indices = np.flatnonzero(is_off)
    stretch = range(int(indices[0]), int(indices[-1]) + 1)
    return stretch if _NEARLY_ALL * len(stretch) <= len(indices) and len(stretch) < len(is_off) else None


def head_of(stretch: range, length: int, noun: str, name: str) -> int | None:
    """The attention head that these channels make up."""
    width = len(stretch)
    is_head = width >= _LEAST_HEAD and not stretch.start % width and not length % width
    if is_head and noun in ("channel", "column") and _HEADS_SIDE_BY_SIDE.search(name):
        return stretch.start // width
    return None
