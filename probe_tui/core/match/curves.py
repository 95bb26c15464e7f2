"""Pairs the curves of two runs by name, and their points by step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from probe_tui.parsers.mappings import Renames
from probe_tui.parsers.model.curves import Curve, Curves, Quantity
from probe_tui.parsers.model.lazy import Array


@dataclass(frozen=True, eq=False)
class CurvePair:
    """Arrays by step, for each step that either run has logged. Tuples hold golden's, then the test's."""

    curves: tuple[Curve | None, Curve | None]
    steps: Array
    present: tuple[Array, Array]
    values: tuple[Array, Array]  # NaN where absent
    excused: Array  # a healthy run may lack this point
    notice: str = ""

    @property
    def named(self) -> Curve:
        curve = self.curves[0] or self.curves[1]
        assert curve is not None
        return curve


def pair_curves(golden: Curves | None, test: Curves | None, renames: Renames) -> list[CurvePair]:
    """In cause order."""
    ends = [_expected_next(run) for run in (golden, test)]
    by_name = _pair_names(list(golden.curves) if golden else [], list(test.curves) if test else [], renames)
    pairs = [_pair_steps(ours, theirs, ends) for ours, theirs in by_name]
    return sorted(pairs, key=lambda pair: (pair.named.quantity, len(pair.named.key)))


def interval_of(steps: Array) -> int:
    """The usual number of steps from one point to the next."""
    gaps = np.diff(steps) if len(steps) > 1 else np.maximum(steps, 1)
    return int(np.partition(gaps, len(gaps) // 2)[len(gaps) // 2])


def first_step(run: Curves) -> int:
    """Whether the run counts from 0 or from 1. Lightning logs the steps 49, 99 and so on."""
    if (curve := _training_curve(run)) is None:
        return 1
    interval = interval_of(curve.steps)
    return int(curve.steps[0] > 0 and (interval <= 2 or (curve.steps[0] + 1) % interval != 0))


def counted_alike(golden: Curves, test: Curves) -> Curves | None:
    """Golden with the test's step numbers, if the runs count differently and their values bear that out."""
    shift = first_step(test) - first_step(golden)
    ours, theirs = _training_curve(golden), _training_curve(test)
    if not (shift and ours and theirs):
        return None
    if not _best_gaps(replace(ours, steps=ours.steps + shift), theirs) < _best_gaps(ours, theirs):
        return None
    curves = [replace(it, steps=(it.steps + shift).clip(0)) for it in golden.curves]
    return replace(golden, curves=curves) if all((np.diff(it.steps[:2]) > 0).all() for it in curves) else None


def _training_curve(run: Curves) -> Curve | None:
    curves = (it for it in run.curves if it.quantity in (Quantity.LOSS, Quantity.NORM))
    return min(curves, key=lambda it: (it.quantity, len(it.key)), default=None)


def _best_gaps(golden: Curve, test: Curve) -> float:
    """Only the steps before a fault can tell two readings apart, so the quarter that agrees best decides."""
    _, ours, theirs = np.intersect1d(golden.steps, test.steps, assume_unique=True, return_indices=True)
    gaps = np.sort(np.abs(golden.values[ours] - test.values[theirs]))
    return float(gaps[(len(gaps) - 1) // 4]) if len(gaps) else np.inf


def _expected_next(run: Curves | None) -> float:
    """The first step that the run would have logged, had it gone on. A cut record may have been one."""
    if run is None:
        return np.inf
    curves = [it for it in run.curves if it.quantity <= Quantity.EVALUATION] or run.curves
    last = max(int(curve.steps[-1]) for curve in curves)
    return last + (1 + run.is_cut) * min(interval_of(curve.steps) for curve in curves)


def _pair_names(
    golden: list[Curve], test: list[Curve], renames: Renames
) -> Iterator[tuple[Curve | None, Curve | None]]:
    """By name, then by key. Last, the only loss that is left in one run pairs with that of the other."""
    for field in ("name", "key", "quantity"):
        groups: dict[object, tuple[list[Curve], list[Curve]]] = {}
        for side, curves in enumerate((golden, test)):
            for curve in curves:
                word = renames.rename(curve.name) if side and field == "name" else getattr(curve, field)
                groups.setdefault(word, ([], []))[side].append(curve)
        for word, (ours, theirs) in groups.items():
            if len(ours) == len(theirs) == 1 and word != Quantity.OTHER:
                golden.remove(ours[0])
                test.remove(theirs[0])
                yield ours[0], theirs[0]
    yield from ((curve, None) for curve in golden)
    yield from ((None, curve) for curve in test)


def _pair_steps(golden: Curve | None, test: Curve | None, ends: list[float]) -> CurvePair:
    notice = ""
    if golden and test and golden.quantity == Quantity.LOSS:
        golden, test, notice = _over_equal_spans(golden, test)
    steps, *others = (curve.steps for curve in (golden, test) if curve)
    if others and not np.array_equal(steps, others[0]):
        steps = np.sort(np.concatenate([steps, *others]), kind="stable")
        steps = steps[np.diff(steps, prepend=-1) > 0]
    (in_golden, ours), (in_test, theirs) = _spread(golden, steps), _spread(test, steps)
    is_lost = ~in_golden & (steps >= ends[0]) | ~in_test & (steps >= ends[1])
    excused = ~(in_golden & in_test) & ~is_lost
    return CurvePair((golden, test), steps, (in_golden, in_test), (ours, theirs), excused, notice)


def _spread(curve: Curve | None, steps: Array) -> tuple[Array, Array]:
    if curve is not None and len(curve.steps) == len(steps):
        return np.ones(len(steps), bool), curve.values
    present, values = np.zeros(len(steps), bool), np.full(len(steps), np.nan)
    if curve is not None:
        places = np.searchsorted(steps, curve.steps)
        present[places], values[places] = True, curve.values
    return present, values


def _over_equal_spans(golden: Curve, test: Curve) -> tuple[Curve, Curve, str]:
    """Some trainers log the mean loss since their last line, and others that of the step itself.

    No file says which. So where the runs log at different intervals, we take the reading that agrees better.
    """
    intervals = interval_of(golden.steps), interval_of(test.steps)
    if intervals[0] == intervals[1]:
        return golden, test, ""
    shared, *places = np.intersect1d(golden.steps, test.steps, assume_unique=True, return_indices=True)
    if not len(shared):
        return golden, test, ""
    means = [_means(curve, at, max(intervals)) for curve, at in zip((golden, test), places, strict=True)]
    ours, theirs = (f"every {n:,} steps" if n > 1 else "every step" for n in intervals)
    notice = f"golden logs {golden.name} {ours}, and the test {theirs}"
    if _best_gaps(*means) < _best_gaps(golden, test):
        return means[0], means[1], f"{notice}; both are averaged between the steps that they share"
    return golden, test, f"{notice}; the steps that they share are compared"


def _means(curve: Curve, ends: Array, longest: int) -> Curve:
    """The points at `ends` become the mean since the one before."""
    interval = interval_of(curve.steps)
    spans = np.diff(curve.steps, prepend=max(curve.steps[0] - interval, 0)).clip(1)
    reach = int(np.diff(curve.steps[ends[:2]]).max(initial=longest))
    starts = np.append(np.searchsorted(curve.steps, curve.steps[ends[0]] - reach, "right"), ends[:-1] + 1)
    values, stop = curve.values.copy(), ends[-1] + 1
    values[ends] = np.add.reduceat((values * spans)[:stop], starts) / np.add.reduceat(spans[:stop], starts)
    return replace(curve, values=values)
