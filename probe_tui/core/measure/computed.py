"""Compares one side's values with the other side's statistics, by computing the same from the values."""

import math
from typing import NamedTuple

import numpy as np

from probe_tui.core.measure.statistics import statistics_errors
from probe_tui.core.measure.values import Figures, format_shape
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import SIDES, Evidence, State
from probe_tui.core.table.schema import SideColumns
from probe_tui.parsers.model.coded import Coded
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF, HAS_POSITIVE_INF, Stats

_SAME_IN_FP64 = 1e-12  # two orders of summation, which must not fail an integer tensor


class Summary(NamedTuple):
    """All that a dump holds of a tensor without values."""

    side: str
    shape: Shape | None
    dtype: str
    stats: Stats


def against_summary(figures: Figures, summary: Summary, scale: float, tolerance: Tolerance | None) -> Figures:
    """`figures` are those of the other side, measured alone."""
    if figures["state"] != State.MEASURED:
        return figures
    side = SIDES[1 - SIDES.index(summary.side)]
    if summary.shape is not None and figures[f"{side}_shape"] != format_shape(summary.shape):
        return figures | {"state": State.SHAPE, "best_evidence": Evidence.NONE}
    dtype = figures[f"{side}_dtype"]
    if f"{side}_min" not in figures or dtype.startswith("complex"):  # tools differ on what is summed up
        remark = "one side has only statistics, which say nothing sure of such values"
        return figures | {"best_evidence": Evidence.NONE, "remark": remark}
    stats = _as_recorded(Stats(*(figures[f"{side}_{name}"] for name in Stats._fields)), summary.stats)
    sides = {side: _columns(dtype, stats), summary.side: _columns(summary.dtype, summary.stats)}
    numel, scales = np.array([figures["numel"]], float), np.array([scale])
    errors = statistics_errors(sides["golden"], sides["test"], numel, scales, tolerance)
    return (
        figures
        | {f"{side}_{name}": value for name, value in stats._asdict().items()}
        | {name: column[0].item() for name, column in errors.items()}
    )


def _as_recorded(own: Stats, other: Stats) -> Stats:
    """Ours are of the finite elements. In a dump's, an infinity is an extreme, and a NaN hides all else."""
    if own.nonfinite & HAS_NAN and math.isnan(other.nan):
        return Stats(nonfinite=HAS_NAN, nan=own.nan, inf=own.inf, zero=own.zero)
    if own.nonfinite:
        low = -math.inf if own.nonfinite & HAS_NEGATIVE_INF else own.min
        high = math.inf if own.nonfinite & HAS_POSITIVE_INF else own.max
        return own._replace(min=low, max=high, mean=math.nan, norm=math.nan)
    mean, norm = (
        theirs if math.isclose(ours, theirs, rel_tol=_SAME_IN_FP64) else ours
        for ours, theirs in ((own.mean, other.mean), (own.norm, other.norm))
    )
    return own._replace(mean=mean, norm=norm)


def _columns(dtype: str, stats: Stats) -> SideColumns:
    """Of a single row."""
    numbers = {
        name: np.array([value], np.uint8 if name == "nonfinite" else float)
        for name, value in stats._asdict().items()
    }
    return SideColumns(1, {**numbers, "dtype": Coded.of([dtype], "")})
