"""The public face of a finished scan. Whatever is offered here keeps working in every later release.

Each object holds on to `scratch`, the owner of any temporary files that its arrays lie in.
"""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Any, overload

import numpy as np
from numpy.typing import DTypeLike

from probe_tui.core.engine.scan import Scan
from probe_tui.core.options import AnyPath
from probe_tui.core.query.cells import Cell, cell, cells
from probe_tui.core.query.filter import parse_filter
from probe_tui.core.query.trend import Trend
from probe_tui.core.report.export import export, write_csv
from probe_tui.core.report.failure import failure_message
from probe_tui.core.report.plots import write_plots
from probe_tui.core.report.results import Results
from probe_tui.core.report.sheets import make_sheet
from probe_tui.core.report.summary import counts_by_verdict, json_report, text_report
from probe_tui.core.table.columns import COLUMNS
from probe_tui.core.table.table import Table
from probe_tui.parsers.errors import DumpError, ProbeError, describe
from probe_tui.parsers.model.dtypes import name_of, numpy_dtype
from probe_tui.parsers.model.lazy import Array


class Row:
    """One tensor of the comparison. Each column is an attribute: `row.name`, `row.verdict`, `row.rel_l2`."""

    def __init__(self, table: Table, number: int, scratch: object = None) -> None:
        self._table, self._number, self._scratch = table, number, scratch

    def __getattr__(self, column: str) -> Any:
        if column not in COLUMNS:
            raise AttributeError(f"no column {column!r}")
        return cell(self._table, column, self._number)

    def __dir__(self) -> list[str]:
        return [*COLUMNS, "as_dict", "load"]

    def __repr__(self) -> str:
        return f"<Row step={self.step} rank={self.rank} {self.name!r} {self.verdict}>"

    def as_dict(self) -> dict[str, Cell]:
        return {column: getattr(self, column) for column in COLUMNS}

    def load(self, dtype: DTypeLike | None = None) -> tuple[Array | None, Array | None]:
        """The golden and test arrays, memory-mapped where possible. None where the dump holds no values.

        NumPy sums 16-bit floats in 16 bits, so that a mean can be far off. `dtype="float32"` converts them.
        """
        arrays, table, pair = [], self._table, self._table.arrays(self._number).as_stored()
        for side, ref in ((table.golden, pair.golden), (table.test, pair.test)):
            try:
                array = None if ref is None else ref.resolve().load()
                arrays.append(array if array is None or dtype is None else _converted(array, dtype))
            except (OSError, DumpError) as error:
                raise ProbeError(f"{side.name} {side.source(self._number)}: {describe(error)}") from None
        return arrays[0], arrays[1]


def _converted(array: Array, dtype: DTypeLike) -> Array:
    try:
        target = numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)
        if array.dtype.kind == "c" and target.kind != "c":
            raise TypeError  # NumPy would drop the imaginary parts
        return array.astype(target, copy=False)
    except (TypeError, ValueError, DumpError):
        raise DumpError(f"its {name_of(array.dtype)} values cannot be converted to {dtype}") from None


class Rows(Sequence[Row]):
    """Some rows of a comparison. A `Row` is made only when it is asked for."""

    def __init__(self, results: Results, numbers: Array, scratch: object = None) -> None:
        self._results, self._table, self._numbers, self._scratch = results, results.table, numbers, scratch

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Rows": ...
    def __getitem__(self, index: int | slice) -> "Row | Rows":
        if isinstance(index, slice):
            return Rows(self._results, self._numbers[index], self._scratch)
        return Row(self._table, int(self._numbers[index]), self._scratch)

    def __iter__(self) -> Iterator[Row]:
        return (Row(self._table, number, self._scratch) for number in self._numbers.tolist())

    def __repr__(self) -> str:
        return f"<Rows: {len(self):,}>"

    def filter(self, expression: str) -> "Rows":
        """Those that match a filter such as `failing step:1 rel_l2>1e-3`."""
        mask = parse_filter(expression).mask(self._table)
        return Rows(self._results, self._numbers[mask[self._numbers]], self._scratch)

    def column(self, name: str) -> list[Cell]:
        """One column of all these rows, much faster than asking each."""
        if name not in COLUMNS:
            raise ProbeError(f"no column {name!r}; choose from {', '.join(COLUMNS)}")
        return cells(self._table, name, self._numbers)

    def export(self, target: AnyPath | IO[bytes], *, view: str = "tensors") -> None:
        """Write to a path, atomically, or as CSV to an open binary file."""
        sheet = make_sheet(view, self._table, self._numbers, self._results.settings)
        if isinstance(target, str | PathLike):
            export(sheet, Path(target), self._results, self._results.most_telling(self._numbers))
        else:
            write_csv(sheet, target)

    def plot(self, folder: AnyPath) -> list[Path]:
        """Write a PNG for each tensor's trend over the steps, and return the paths. Needs matplotlib."""
        return write_plots(Trend(self._table, self._numbers), Path(folder), self._results.dumps)


class Outcome:
    """A `Comparison` without `explore`, as the explorer's own Python prompt gets it."""

    def __init__(self, scan: Scan, scratch: object = None) -> None:
        self._scan, self._scratch = scan, scratch

    def __repr__(self) -> str:
        tally = self._scan.results.tally
        return f"<Comparison: {tally.total:,} rows, {tally.failing:,} failing>"

    @property
    def passed(self) -> bool:
        results = self._scan.results
        return results.progress.done and not results.why_inconclusive and not results.tally.failing

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows by verdict."""
        return counts_by_verdict(self._scan.results)

    @property
    def rows(self) -> Rows:
        """All rows, in cause order."""
        results = self._scan.results
        return Rows(results, results.table.order, self._scratch)

    @property
    def suspects(self) -> list[Row]:
        """Where the difference most likely starts, best first."""
        results = self._scan.results
        return [Row(results.table, suspect.row, self._scratch) for suspect in results.suspects]

    def filter(self, expression: str) -> Rows:
        return self.rows.filter(expression)

    def report(self) -> str:
        """The text of `--report`."""
        return text_report(self._scan.results)

    def as_dict(self) -> dict[str, Any]:
        """The content of `--json`."""
        return json_report(self._scan.results)

    def check(self) -> None:
        """Raise AssertionError with the finding, unless the comparison passed."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self.passed:
            raise AssertionError(failure_message(self._scan.results))


def rows_named(outcome: Outcome, name: str) -> Rows:
    """The one row that `--at` picks."""
    results = outcome._scan.results
    if (row := results.row_named(name)) is None:
        raise ProbeError(f"--at: no row is named {name}")
    return Rows(results, np.array([row]), outcome._scratch)
