"""How many times larger the test's gradients are than golden's, from a few of them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import ROUNDS_TO_FP16
from probe_tui.parsers.model.dtypes import widen
from probe_tui.parsers.model.lazy import slabs
from probe_tui.parsers.model.slots import Part, Slot

# Where nothing is seen to scale the loss, a smaller factor is more likely a loss wrongly multiplied by
# the number of ranks or micro-batches.
SMALLEST_UNSTATED_SCALE = 128
SAMPLED_TENSORS = 5
_SAMPLE_ELEMENTS = 1 << 16
_NEAR = 0.1  # rounding changes the size of a 16-bit gradient by a few percent


def size_ratio(pairs: Iterable[tuple[Slot, Slot]]) -> float:
    """The median of test / golden. NaN if no pair tells."""
    ratios = [ratio for pair in pairs if 0 < (ratio := _ratio(*pair)) < math.inf]
    return float(np.quantile(ratios, 0.5, method="lower")) if ratios else math.nan


def nearest_factor(ratio: float, factors: Sequence[float]) -> float | None:
    """The first of these that the ratio is, apart from rounding."""
    return next((factor for factor in factors if math.isclose(ratio, factor, rel_tol=_NEAR)), None)


def nearest_power_of_two(ratio: float) -> float | None:
    return nearest_factor(ratio, [2.0 ** round(math.log2(ratio))]) if 0 < ratio < 2.0**127 else None


def recorded_loss_scale(block: Block) -> float | None:
    scales = (block.slots.scalar[row] for row in np.flatnonzero(block.slots.part == Part.LOSS_SCALE).tolist())
    return next((scale for scale in scales if isinstance(scale, float) and 0 < scale < math.inf), None)


def computes_in_fp16(block: Block) -> bool:
    return bool(block.calls.have(ROUNDS_TO_FP16).any() or block.slots.dtype.map("float16".__eq__).any())


def _ratio(golden: Slot, test: Slot) -> float:
    if golden.shape != test.shape:
        return math.nan
    if golden.stats and test.stats:
        sizes = [
            max(side.max, -side.min) if math.isnan(side.norm) else side.norm
            for side in (golden.stats, test.stats)
        ]
    else:
        sizes = [_sampled_norm(golden), _sampled_norm(test)]
    return sizes[1] / sizes[0] if sizes[0] else math.nan


def _sampled_norm(slot: Slot) -> float:
    with unless_unreadable(), suppress(ValueError, TypeError, StopIteration), np.errstate(all="ignore"):
        if slot.array:
            array = slot.array.resolve()
            return float(
                np.linalg.norm(
                    np.abs(widen(array.window(next(slabs(array.shape, _SAMPLE_ELEMENTS))))).astype(np.float64)
                )
            )
    return math.nan
