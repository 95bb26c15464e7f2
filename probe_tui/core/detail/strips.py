"""A strip is one line of bars above the Diff pane's values: an axis, the top tokens, or a log's row sums."""

import math
from dataclasses import dataclass

import numpy as np

from probe_tui.core.detail.axis_errors import MOST_SUMS, AxisErrors, TopTokens, measure_axes
from probe_tui.core.detail.overlay import OpenPair
from probe_tui.core.detail.sweep import Cancelled, never
from probe_tui.core.measure.axes import CONTRAST, axis_nouns, head_of, standing_out, stretch_of
from probe_tui.core.phrases import format_numbers, number, times
from probe_tui.parsers.model.lazy import Array, PrintedArray, Shape

_MOST_LISTED = 12  # characters
_CLEAR = 1000.0  # the contrast of indices that differ where all others are equal
_MOST_OFF = 0.75
_SECOND_CONTRAST = 20
_QUIET_SHARE = 0.4  # of the largest error: the most that counts as the rest, where no allowance tells


@dataclass(frozen=True)
class Strip:
    title: str
    words: str
    axes: tuple[int, ...]  # those that an entry fixes
    values: Array  # NaN where nothing is known
    nonfinite: Array
    is_off: Array  # the entries that the words name
    contrast: float  # how much it tells; 1 for an even error
    width: int = 1  # indices an entry
    sides: tuple[Array, Array] | None = None  # golden's and the test's own value at each entry
    peak: float = 1.0  # the value of a full bar

    @property
    def worst(self) -> int:
        return int(np.where(self.nonfinite, np.inf, np.nan_to_num(self.values)).argmax())

    def indices(self, entry: int, shape: Shape) -> dict[int, int]:
        """By axis."""
        index = np.unravel_index(entry * self.width, [shape[axis] for axis in self.axes]) if self.axes else ()
        return dict(zip(self.axes, map(int, index), strict=True))

    def starts(self, room: int) -> Array:
        """The first entry of each bar, with equally many entries a bar."""
        return np.arange(0, len(self.values), -(-len(self.values) // max(room, 1)))


def make_strips(
    pair: OpenPair, name: str, quiet: float, is_logits: bool, cancelled: Cancelled = never
) -> list[Strip]:
    """`name` tells what the axes are. `quiet` is an error that rounding explains, or NaN."""
    found, tops = measure_axes(pair, is_logits, cancelled)
    nouns = axis_nouns(name, pair.shape) if len(pair.shape) > 2 else ("",) * len(pair.shape)
    peak = max((float(np.nan_to_num(axis.errors).max()) for axis in found), default=0.0)
    # An even error then fills half the height, and the lines do not run into each other.
    peak = max([peak, *(2 * float(np.median(np.nan_to_num(axis.errors))) for axis in found)])
    with np.errstate(all="ignore"):
        strips = [_of_axis(pair, axis, nouns[axis.axis], name, quiet, peak) for axis in found]
        if tops is not None:
            strips.append(_of_tokens(tops, pair.shape))
        if pair.golden and pair.test and pair.golden.printed and pair.test.printed:
            strips += _of_row_sums(pair.golden.printed, pair.test.printed, pair.scale, quiet)
    return strips


def _of_axis(pair: OpenPair, axis: AxisErrors, noun: str, name: str, quiet: float, peak: float) -> Strip:
    title = f"{noun or f'axis {axis.axis}'} ({axis.length:,})"
    if axis.nonfinite.any():
        is_off, contrast = axis.nonfinite, 1.0 if axis.nonfinite.all() else _CLEAR
        words = f"NaN or Inf {'in each' if is_off.all() else _where(is_off, axis.length, axis.width)}"
    else:
        words, is_off, contrast = _describe(axis.errors, quiet, axis.length, axis.width, pair.is_lone)
        stretch = stretch_of(is_off) if words.startswith(("only", "from")) and axis.width == 1 else None
        if stretch and (head := head_of(stretch, axis.length, noun or "column", name)) is not None:
            factor = f": {times(contrast)}×" * (contrast != _CLEAR)
            words = f"only head {head} ({stretch[0]}-{stretch[-1]}){factor}"
    if pair.row_keys is not None and axis.axis == 0 and is_off.sum() == axis.width == 1:
        words = words.replace(f" {is_off.argmax()}", f" key {pair.row_keys[is_off.argmax()]}", 1)
    if is_off.any() and not axis.nonfinite.any():  # or one far worse slice would flatten the pattern
        peak = min(float(np.nanmax(axis.errors)), 1.5 * float(np.median(axis.errors[is_off])))
    columns = axis.errors, axis.nonfinite, is_off
    return Strip(title, words, (axis.axis,), *columns, contrast, axis.width, peak=peak)


def _describe(
    errors: Array, quiet: float, length: int, width: int, is_lone: bool
) -> tuple[str, Array, float]:
    """A few words, the entries that they name, and the contrast."""
    is_known, is_off = ~np.isnan(errors), np.zeros(len(errors), bool)
    known = errors[is_known]
    if not known.any():
        return ("unknown" if not len(known) else "all 0" if is_lone else "equal"), is_off, 0.0
    if (split := _split(known, quiet)) is not None:
        is_off[is_known] = split
        off, rest = float(np.median(known[split])), float(np.median(known[~split]))
        where = _where(is_off, length, width)
        lesser = _split(known[~split], np.nan, _SECOND_CONTRAST)
        if lesser is not None and not known[~split][lesser].min() < quiet:
            is_lesser = np.zeros(len(errors), bool)
            is_lesser[np.flatnonzero(is_known & ~is_off)[lesser]] = True
            words = f"most {where}, less {_where(is_lesser, length, width)}".replace("only", "at")
            return words, is_off | is_lesser, _CLEAR
        if rest:
            return f"{where}: {times(off / rest)}× the rest", is_off, off / rest
        is_whole = not (known[~split].any() or where.startswith("all but"))
        return where + f": the rest is {'0' if is_lone else 'equal'}" * is_whole, is_off, _CLEAR
    worst, median = int(np.nanargmax(errors)), float(np.median(known))
    if errors[worst] < CONTRAST * median:
        return f"even, about {number(median, 2)}", is_off, 1.0
    size = f"{times(errors[worst] / median)}× the median" if median else number(float(errors[worst]), 2)
    return f"most at {worst * width}: {size}", is_off, CONTRAST


def _split(errors: Array, quiet: float, least: float = CONTRAST) -> Array | None:
    """Which stand out: as the first line tells it, against what rounding explains, or else by contrast."""
    for limit in (quiet, _QUIET_SHARE * float(errors.max(initial=0))):
        if limit > 0 and (found := standing_out(errors, limit)) and found[0] >= least:
            # A few small ones are chance, unless they are the first tokens, which many faults spare.
            is_tail = limit == quiet and found[1][found[1].argmax() :].all()
            if found[1].mean() <= _MOST_OFF or is_tail:
                return found[1]
    return None


def _where(is_off: Array, length: int, width: int) -> str:
    entries = np.flatnonzero(is_off)
    if stretch := stretch_of(is_off):
        first, last = stretch.start * width, min(stretch.stop * width, length) - 1
        if first == last:
            return f"only {first}"
        return f"from {first} on" if last == length - 1 else f"only {first}-{last}"
    if width == 1:
        for start, chosen in (("only", entries), ("all but", np.flatnonzero(~is_off))):
            if len(listed := format_numbers(chosen.tolist())) <= _MOST_LISTED:
                return f"{start} {listed}"
    return f"{len(entries) * width:,} of {length:,}"


def _of_tokens(tops: TopTokens, shape: Shape) -> Strip:
    changes, axes = tops.golden != tops.test, tuple(range(len(shape) - 1))
    count, length = int(changes.sum()), len(changes)
    first = np.unravel_index(changes.argmax(), [length for length in shape[:-1] if length > 1] or [1])
    words = f"changes at {count:,}, first at {','.join(map(str, first))}" if count else "the same throughout"
    columns = changes.astype(float), np.zeros(length, bool), changes
    contrast = CONTRAST * (2 if count else 1.1)  # it tells more than an axis without a pattern
    return Strip(f"top token ({length:,})", words, axes, *columns, contrast, 1, (tops.golden, tops.test))


def _of_row_sums(golden: PrintedArray, test: PrintedArray, scale: float, quiet: float) -> list[Strip]:
    """They cover the columns that a log leaves out."""
    rows, left, right = np.intersect1d(
        golden.sum_rows, test.sum_rows, assume_unique=True, return_indices=True
    )
    length = math.prod(golden.shape[:-1])
    if not len(rows) or golden.shape != test.shape or length > MOST_SUMS:
        return []
    ours, theirs, norms = np.full((3, length), np.nan)
    ours[rows], theirs[rows] = golden.sums[left], test.sums[right] / scale
    norms[rows] = np.fmax(np.sqrt(golden.square_sums[left]), np.abs(ours[rows]))
    nonfinite = np.isfinite(ours) != np.isfinite(theirs)
    largest = np.max(norms[np.isfinite(norms)], initial=0.0)
    errors = np.where(ours == theirs, 0, np.abs(theirs - ours) / (largest or 1.0))
    errors[np.isinf(errors)] = np.nan
    words, is_off, contrast = _describe(errors, quiet, length, 1, is_lone=False)
    if nonfinite.any():
        words, is_off = f"NaN or Inf in {nonfinite.sum():,}", nonfinite
    peak = float(np.nan_to_num(errors).max())
    if peak > quiet or nonfinite.any():  # they may be all that shows the fault
        contrast, is_off = 2 * _CLEAR, is_off | (errors > quiet)
    axes, columns = tuple(range(len(golden.shape) - 1)), (errors, nonfinite, is_off)
    return [Strip(f"row sum ({length:,})", words, axes, *columns, contrast, 1, (ours, theirs), peak)]
