"""Measures what the optimizer did to one weight, step by step.

Adam divides a gradient by its own size, so the rounding of one near zero becomes a full step, and a
weight's own error says little. So an update is made again from each run's own state. Failing that, the two
runs' updates are compared in the elements whose gradients have agreed so far.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from probe_tui.core.measure.optimizers import Settings, replayed_update
from probe_tui.core.measure.values import Figures
from probe_tui.core.table.columns import UpdateBasis
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import FLOATS, name_of, widen
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray, Window, slabs

Pair = tuple[ArrayRef, ArrayRef]  # golden's and the test's

AGREEING = 0.05  # the relative error of one element of a gradient
LEAST_NOISE = 2.5e-4  # a fused kernel works out Adam's bias correction in fp32
EXPLAINED = 0.8  # of an update's squared error
_MANY = 64  # elements, in which that is no chance
_ROUNDINGS = 2  # decay and step are each rounded into the weight
_SLAB = 1 << 16


@dataclass
class Update:
    """The arrays of one update. A run's gradient is the sum of its terms, and the test's are scaled."""

    before: Pair
    after: Pair
    gradients: list[tuple[Pair, float]]
    has_history: bool  # the updates before it are all in the dumps, and in the same list
    settings: Settings = field(default_factory=dict)  # golden's
    states: tuple[dict[str, ArrayRef], dict[str, ArrayRef]] = field(default_factory=lambda: ({}, {}))


@dataclass
class _Sums:
    """Of absolute values, since a single element whose sign flips would outweigh all others in a square."""

    agreeing: float = 0  # elements
    moving: float = 0  # those of them that have had a gradient
    gradient_errors: float = 0  # relative; of those
    size: float = 0  # of golden's update, there
    gap: float = 0  # likewise, beyond the rounding of the weights
    elements: float = 0  # this and the next three are of all elements
    whole_size: float = 0
    gradient_size: float = 0
    gradient_gap: float = 0
    replayed_size: float = 0
    residuals: Array = field(default_factory=lambda: np.zeros(2))  # by side
    largest: Array = field(default_factory=lambda: np.zeros(2))  # element of the update, by side
    # Of the right update, the weight and the gap with each other: where gradients agree, and as replayed.
    products: Array = field(default_factory=lambda: np.zeros((2, 3, 3)))
    eps: float = 0  # the coarsest of the weights, which the optimizer computes in
    is_replayed: bool = True


def measure_updates(updates: Sequence[Update]) -> list[Figures]:
    """Reads a piece of the weight through all steps, and then the next piece."""
    sums = [_Sums() for _ in updates]
    with np.errstate(all="ignore"):
        shape = updates[0].before[0].resolve().shape
        reader = _Reader(shape)
        for window in slabs(shape, _SLAB):
            errors: Array | float = 0.0  # each element's largest so far; -1 while it has had no gradient
            for update, total in zip(updates, sums, strict=True):
                errors = _add(
                    total,
                    update,
                    reader,
                    window,
                    errors if update.has_history and total is not sums[0] else -1.0,
                )
        return [_figures(total, update) for total, update in zip(sums, updates, strict=True)]


class _Reader:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._resolved = shape, dict[int, LazyArray]()

    def array(self, reference: ArrayRef) -> LazyArray:
        if id(reference) not in self._resolved:
            self._resolved[id(reference)] = reference.resolve()
        return self._resolved[id(reference)]

    def read(self, reference: ArrayRef, window: Window) -> Array:
        array = self.array(reference)
        if array.size == 1 and array.shape != self._shape:  # such as the count of steps
            return np.asarray(widen(array.load()), np.float64).reshape(1)
        if array.shape != self._shape or array.dtype.kind == "c":
            raise DumpError("it is not of the weight's form")
        return np.asarray(widen(array.window(window)), np.float64).reshape(-1)

    def eps(self, reference: ArrayRef) -> float:
        name = name_of(self.array(reference).dtype)
        return FLOATS[name].eps if name in FLOATS else 0.0


def _add(total: _Sums, update: Update, reader: _Reader, window: Window, errors: Array | float) -> Array:
    before, after = ([reader.read(side, window) for side in pair] for pair in (update.before, update.after))
    steps = [new - old for old, new in zip(before, after, strict=True)]
    eps = [
        max(reader.eps(old), reader.eps(new)) for old, new in zip(update.before, update.after, strict=True)
    ]
    rounding = [
        _ROUNDINGS * e * np.maximum(np.abs(old), np.abs(new))
        for e, old, new in zip(eps, before, after, strict=True)
    ]
    total.eps = max(total.eps, *eps)
    total.largest = np.fmax(total.largest, [np.max(np.abs(steps[0])), np.max(np.abs(steps[1]) - rounding[1])])

    ours, theirs = np.zeros((2, len(before[0])))
    for (golden, test), scale in update.gradients:
        ours, theirs = ours + reader.read(golden, window), theirs + reader.read(test, window) / scale
    gradient_gap = np.abs(theirs - ours)
    found: Array = np.maximum(errors, np.where((ours == 0) & (theirs == 0), -1, gradient_gap / np.abs(ours)))
    agrees, gap = found <= AGREEING, steps[1] - steps[0]
    total.agreeing += np.count_nonzero(agrees)
    total.moving += np.count_nonzero(agrees & (found >= 0))
    total.gradient_errors += found[agrees].clip(0).sum()
    total.size += np.abs(steps[0][agrees]).sum()
    total.gap += (np.abs(gap) - np.maximum(*rounding))[agrees].clip(0).sum()
    total.elements += len(gap)
    total.whole_size += np.abs(steps[0]).sum()
    total.gradient_size += np.abs(ours).sum()
    total.gradient_gap += gradient_gap.sum()
    total.products[0] += _products(steps[0][agrees], before[0][agrees], gap[agrees])

    for side, gradient in enumerate((ours, theirs)):
        replayed = _replayed(update.settings, before[side], gradient, update.states[side], reader, window)
        if replayed is None:
            total.is_replayed = False
            break
        total.residuals[side] += (np.abs(steps[side] - replayed) - rounding[side]).clip(0).sum()
        if side:
            total.replayed_size += np.abs(replayed).sum()
            total.products[1] += _products(replayed, before[side], steps[side] - replayed)
    return found


def _replayed(
    settings: Settings,
    weight: Array,
    gradient: Array,
    state: Mapping[str, ArrayRef],
    reader: _Reader,
    window: Window,
) -> Array | None:
    try:
        values = {name: reader.read(array, window) for name, array in state.items()}
        return replayed_update(settings, weight, gradient, values) if settings else None
    except (DumpError, ArithmeticError):  # another optimizer's state, as Adafactor's
        return None


def _products(*vectors: Array) -> Array:
    stacked = np.array(vectors)
    products: Array = stacked @ stacked.T
    return products


def _figures(total: _Sums, update: Update) -> Figures:
    noise = max(LEAST_NOISE, total.eps)
    # Golden's own update shows whether the formula is that of its optimizer.
    # So does the test's if it shows no state, which a sharded optimizer keeps elsewhere.
    vouching = total.residuals[: 1 if update.states[1] or not update.states[0] else 2]
    if total.is_replayed and vouching.max() <= noise * total.replayed_size:
        basis, gap, size = UpdateBasis.REPLAYED, total.residuals[1], total.replayed_size
    else:
        # In a few elements, momentum and gradient can happen to cancel.
        usual = total.moving * total.whole_size / max(total.elements, 1)
        basis, gap, size = UpdateBasis.MASKED, total.gap, max(total.size, usual)
        noise = max(noise, total.gradient_errors / max(total.moving, 1))
        # Its state, or an optimizer such as Muon, mixes in the rest.
        if update.settings or not update.has_history:
            noise = max(noise, total.gradient_gap / total.gradient_size if total.gradient_size else 0)
        # It may also compute in bf16. But no rounding is a multiple of the weight.
        if update.settings and not (
            abs(_by_decay(total.products[0])) > EXPLAINED and total.agreeing >= _MANY
        ):
            noise = max(noise, 2 * FLOATS["bfloat16"].eps)
        noise = noise if total.agreeing else math.inf
    products = total.products[int(basis == UpdateBasis.REPLAYED)]
    return {
        "update_basis": basis,
        "update_error": gap / size if size else math.inf if gap else 0.0,
        "update_noise": noise,
        "update_count": total.moving,
        "update_largest": total.largest[1],
        "update_size": total.largest[0],
        "update_slope": products[0, 2] / products[0, 0],
        "update_by_slope": products[0, 2] ** 2 / (products[0, 0] * products[2, 2]),
        "update_by_decay": _by_decay(products),
    }


def _by_decay(products: Array) -> float:
    return float(products[1, 2] * abs(products[1, 2]) / (products[1, 1] * products[2, 2]))
