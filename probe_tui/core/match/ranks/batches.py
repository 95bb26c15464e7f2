"""What follows when ranks or micro-batches each take a part of the batch."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from probe_tui.core.views.base import with_length
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import SLAB_ELEMENTS, Array, ArrayRef, Shape, whole
from probe_tui.parsers.model.slots import Role

_FIRST_TENSORS = 4  # positions and masks can come before the samples
_SAME_SAMPLE = 0.02  # one run may have rounded its inputs to bf16
_MOST_SAMPLES = 1 << 16


def is_batch_split(golden: Sequence[Block], test: Sequence[Block]) -> bool:
    """Whether the model's inputs are the same only once each side's blocks are laid end to end."""
    if len(golden) == len(test) or not all(block.is_trace for block in (*golden, *test)):
        return False
    # A dump without inputs has only outputs, which tensor parallelism cuts too, but along their last axis.
    firsts = [[_first_shapes(block) for block in side] for side in (golden, test)]
    for ours, theirs in zip(*(zip(*side, strict=False) for side in firsts), strict=False):
        for axis in range(min(2, max(1, len(ours[0]) - 1))):
            shapes = {(len(shape), with_length(shape, axis, 0)) for shape in (*ours, *theirs)}
            if len(shapes) == 1 and sum(s[axis] for s in ours) == sum(s[axis] for s in theirs) > 0:
                return True
    return False


def model_start(is_module: Array, parent: Array) -> int:
    """The first call of the model. The ops before it may cut the batch up."""
    return int(np.argmax(is_module | (parent >= 0))) if len(parent) else 0


def _first_shapes(block: Block) -> list[Shape]:
    slots = block.slots
    rows = np.flatnonzero(slots.shape.map(bool) & (slots.role != Role.PARAMETER) & ~slots.gradient)
    rows = rows[slots.call[rows] >= model_start(block.calls.have(MODULE), block.calls.parent)]
    return [slots.shape[row] or () for row in rows[:_FIRST_TENSORS].tolist()]


def sample_order(golden: ArrayRef, test: ArrayRef, axis: int) -> Array | None:
    """Where each of golden's samples lies in the test's joined input, if that is another place.

    DistributedSampler deals the samples out in turn.
    """
    with unless_unreadable(), suppress(ValueError, TypeError):
        ours, theirs = (_samples(array, axis) for array in (golden, test))
        if len(ours) <= _MOST_SAMPLES and not _are_same(ours, theirs):
            return next((it for it in _orders(ours, theirs) if _are_same(ours, theirs[it])), None)
    return None


def _orders(ours: Array, theirs: Array) -> Iterator[Array]:
    """Those of dealing come first, since sorting cannot tell equal samples with other labels apart."""
    count = len(ours)
    for hands in (hands for hands in range(2, count) if count % hands == 0):
        yield np.arange(count).reshape(hands, -1).T.ravel()
    direction, order = np.random.default_rng(0).normal(size=ours.shape[1]), np.empty(count, np.int64)
    order[np.argsort(ours @ direction, kind="stable")] = np.argsort(theirs @ direction, kind="stable")
    yield order


def _samples(reference: ArrayRef, axis: int) -> Array:
    """A row for each, with as much of it as is quick to read."""
    array = reference.resolve()
    lengths = list(array.shape)
    for other in range(len(lengths)):
        if other != axis:
            lengths[other] = max(
                1, min(lengths[other], lengths[other] * SLAB_ELEMENTS // max(1, math.prod(lengths)))
            )
    values = widen(array.window(whole(tuple(lengths)))).real.astype(np.float64)
    return np.moveaxis(values, axis, 0).reshape(lengths[axis], -1)


def _are_same(ours: Array, theirs: Array) -> bool:
    return bool(np.linalg.norm(theirs - ours) <= _SAME_SAMPLE * np.linalg.norm(ours))


def order_along(order: Array, length: int) -> Array | None:
    """That order for an axis of this length, which may have all tokens of each sample."""
    tokens, rest = divmod(length, len(order))
    return None if rest else (order[:, None] * tokens + np.arange(tokens)).reshape(-1)
