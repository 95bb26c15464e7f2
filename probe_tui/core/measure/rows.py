"""The error of a tensor by row and by column, in the same pass as its other figures.

One token can hold nearly all of a tensor's norm, so the error of the whole says little about the others.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from probe_tui.core.measure import native
from probe_tui.core.measure.masks import shrink_fillers
from probe_tui.parsers.model.lazy import Array, Shape

LEAST_ELEMENTS = 16  # the error of a shorter row or column is too much a matter of chance
_MOST_SUMS = 1 << 18  # along one axis. Beyond that, neighbours share a sum
_FLAT_WIDTH = 4096
_ROW_FLOOR = 0.1  # a row's norm counts as at least this share of the median row's
# A product spreads its error evenly, and a ReLU leaves many columns nearly empty. So for the worst line,
# a row's or column's norm counts as at least this quantile of them all.
_LINE_FLOOR = 0.9
_BLOCK = 8  # columns count together, and more of them where there are fewer rows than this


class Grid(NamedTuple):
    """A tensor as four axes. A row is one sample and one position, with all of its groups and features.

    That is a token of [batch, token, feature] and of [batch, head, token, feature] alike, and a line of
    pixels of an image. A single channel would be a poor row, since a ReLU leaves some nearly empty.
    """

    samples: int
    groups: int
    positions: int
    features: int

    @classmethod
    @lru_cache(maxsize=256)
    def of(cls, shape: Shape) -> "Grid":
        size = max(math.prod(shape), 1)
        if len(shape) >= 4 and shape[1] * shape[-1] >= LEAST_ELEMENTS:
            grid = cls(shape[0], shape[1], math.prod(shape[2:-1]), shape[-1])
        else:
            *outer, positions, features = 1, 1, *shape
            while features < LEAST_ELEMENTS and outer:
                positions, features = outer.pop(), positions * features
            grid = cls(math.prod(outer), 1, positions, features)
        if max(grid.features, grid.groups) > _MOST_SUMS or not math.prod(grid):
            return cls(1, 1, -(-size // _FLAT_WIDTH), _FLAT_WIDTH)
        return grid

    def in_whole_lines(self, elements: int) -> int:
        """About that many elements, as a number of whole lines."""
        return max(1, elements // self.features) * self.features

    def start_of(self, row: int) -> int:
        """The flat index of a row's first element."""
        sample, position = divmod(row, self.positions)
        return (sample * self.groups * self.positions + position) * self.features


class RowErrors:
    """Squares of the gap and of golden, summed along each axis of the grid."""

    def __init__(self, shape: Shape) -> None:
        self.grid = grid = Grid.of(shape)
        self.rows_per_sum = -(-grid.samples * grid.positions // _MOST_SUMS)
        rows = -(-grid.samples * grid.positions // self.rows_per_sum)
        self.by_row = np.zeros((3, rows))  # gap², golden², gap × golden
        self.by_group, self.by_feature = np.zeros((2, grid.groups)), np.zeros((2, grid.features))
        self.lines = 0  # of `features` elements each, that were added
        self.beside_fillers = 0.0  # the worst element's error, where fillers would hide it
        self._is_read = np.zeros(rows, bool)
        self.for_c = (
            grid,
            self.rows_per_sum,
            self.by_row,
            self.by_group,
            self.by_feature,
            self._is_read,
        )

    def add(self, start: int, golden: Array, gap: Array, magnitude: float) -> None:
        """Takes golden and test − golden, widened and finite, from `start` on. Skipped parts are equal."""
        grid = self.grid
        if shrunk := shrink_fillers(golden, gap, magnitude):
            golden, gap = shrunk
            self.beside_fillers = max(self.beside_fillers, float(np.abs(gap).max() / np.abs(golden).max()))
        if missing := -len(golden) % grid.features:
            golden, gap = np.pad(golden, (0, missing)), np.pad(gap, (0, missing))
        golden, gap = golden.reshape(-1, grid.features), gap.reshape(-1, grid.features)
        factors = ((gap.conj(), gap), (golden.conj(), golden), (golden.conj(), gap))
        # A stack of dot products is twice as fast as einsum.
        sums = np.array([(first[:, None] @ second[:, :, None]).real.ravel() for first, second in factors])
        self.by_feature += [np.einsum("ij,ij->j", *pair).real for pair in factors[:2]]
        first = start // grid.features
        self.lines += len(golden)
        if grid.groups == self.rows_per_sum == 1:
            rows: slice | Array = slice(first, first + len(golden))
            self.by_row[:, rows] = sums
        else:
            outer, position = np.divmod(np.arange(first, first + len(golden)), grid.positions)
            sample, group = np.divmod(outer, grid.groups)
            rows = (sample * grid.positions + position) // self.rows_per_sum
            for totals, index in ((self.by_row, rows), (self.by_group, group)):
                for total, part in zip(totals, sums, strict=False):
                    np.add.at(total, index, part)
        self._is_read[rows] = True

    def merge(self, other: "RowErrors") -> None:
        """Takes in another part of the same tensor."""
        self.by_row += other.by_row
        self.by_group += other.by_group
        self.by_feature += other.by_feature
        self._is_read |= other._is_read
        self.lines += other.lines
        self.beside_fillers = max(self.beside_fillers, other.beside_fillers)

    @property
    def overall(self) -> float:
        """The relative L2 error, with fillers shrunk."""
        gaps, norms, _ = self.by_row.sum(axis=1)
        return math.sqrt(gaps / norms * self.lines / math.prod(self.grid[:3])) if norms else math.nan

    def errors_by_axis(self) -> tuple[Array, ...]:
        """For each axis of the grid. A sample's or a position's is that of its worst row."""
        flat = _relative(self.by_row, 0.5, _ROW_FLOOR).repeat(self.rows_per_sum)
        rows = flat[: self.grid.samples * self.grid.positions].reshape(self.grid.samples, -1)
        groups, features = (_relative(sums, 0.5, _ROW_FLOOR) for sums in (self.by_group, self.by_feature))
        return rows.max(axis=1), groups, rows.max(axis=0), features

    def _worst_column(self, sums: Array) -> float:
        """Of `by_feature` or `by_group`. One channel alone can be far off, so neighbours count together."""
        count = sums.shape[1]
        width = max(min(_BLOCK, count // _BLOCK), -(-(_BLOCK**2) * count // math.prod(self.grid)))
        sums = np.add.reduceat(sums, np.arange(0, max(1, count - width + 1), width), axis=1)
        # Of a few blocks, all but the largest can be zero on paper.
        quantile = _LINE_FLOOR if sums.shape[1] >= _BLOCK else 1.0
        return float(_relative(sums, quantile).max()) * math.sqrt(self.lines / math.prod(self.grid[:3]))

    def figures(self) -> dict[str, float]:
        """Empty where the tensors are equal, or golden is all zero."""
        if native.is_used and (
            found := native.loop.row_figures(self.for_c, self.lines, _ROW_FLOOR, _LINE_FLOOR, _BLOCK)
        ):
            return found
        gaps, norms, products = self.by_row
        filled = norms > 0
        if not filled.any():
            return {}
        errors, skipped = _relative(self.by_row, 0.5, _ROW_FLOOR), np.zeros(np.count_nonzero(~self._is_read))
        worst = int(errors.argmax())
        columns = (self._worst_column(sums) for sums in (self.by_feature, self.by_group) if sums[1].any())
        return {
            "median_error": _quantile(np.concatenate([errors[filled], skipped])),
            "slope": _quantile(np.concatenate([products[filled] / norms[filled], skipped])),
            "worst_row_error": float(errors[worst]),
            "worst_row": worst * self.rows_per_sum if gaps[worst] else math.nan,
            "typical_size": math.sqrt(_quantile(norms[filled]) * len(norms) / math.prod(self.grid)),
            "line_error": float(max(_relative(self.by_row, _LINE_FLOOR).max(), *columns)),
        }


def _relative(sums: Array, quantile: float, share: float = 1.0) -> Array:
    """The errors of rows or columns, whose norms count as at least a share of that quantile."""
    gaps, norms = sums[:2]
    errors: Array = np.sqrt(gaps / np.maximum(norms, share**2 * _quantile(norms[norms > 0], quantile)))
    return errors


def _quantile(values: Array, share: float = 0.5) -> float:
    """The lower neighbour, not a mean of two. Several times faster than NumPy's on a small tensor."""
    at = int(share * (len(values) - 1))
    return float(np.partition(values, at)[at]) if len(values) else math.nan
