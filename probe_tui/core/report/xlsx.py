"""Writes a view as a workbook: a sheet a rank, with the highlights."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from typing import IO, Any

import xlsxwriter
from xlsxwriter.exceptions import XlsxFileError

from probe_tui.core.printable import printable
from probe_tui.core.query.cells import Cell
from probe_tui.core.report.sheets import Highlight, Sheet
from probe_tui.parsers.errors import ProbeError, describe

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384  # Excel's
_EXACT_DIGITS = 10**15  # Excel rounds a longer integer
_WIDE_COLUMNS = ("name", "test_name", "note", "marks", "setting", "golden", "test")


def write_xlsx(sheet: Sheet, file: IO[bytes]) -> None:
    if len(sheet.header) > MAX_COLUMNS:
        raise ProbeError(f"a workbook holds {MAX_COLUMNS:,} columns; export to .csv, or choose fewer steps")
    with tempfile.TemporaryDirectory() as scratch, closing(_Loan(file)) as lent:
        book = xlsxwriter.Workbook(lent, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        _Writer(book, sheet).write()
        try:
            book.close()
        except XlsxFileError as error:
            cause = error.args[0] if error.args and isinstance(error.args[0], OSError) else error
            raise OSError(0, describe(cause)) from None


class _Loan:
    """A file that ignores writes once it is taken back.

    After a failure the writer leaves its zip archive open. That tries to finish itself when it is
    collected, and would complain on stderr about a full or closed file.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file: IO[bytes] | None = file
        self._position = 0

    def write(self, data: bytes) -> int:
        return len(data) if self._file is None else self._file.write(data)

    def seek(self, position: int) -> int:
        self._position = position
        return position if self._file is None else self._file.seek(position)

    def tell(self) -> int:
        return self._position if self._file is None else self._file.tell()

    def flush(self) -> None:
        if self._file is not None:
            self._file.flush()

    def close(self) -> None:
        self._file = None


class _Writer:
    def __init__(self, book: Any, sheet: Sheet) -> None:
        self._book, self._sheet = book, sheet
        self._bold = book.add_format({"bold": True})
        self._failing = book.add_format({"bg_color": "#FFC7CE", "font_color": "#9C0006"})
        self._marked = book.add_format({"bg_color": "#FFE0A3"})
        self._tabs: dict[tuple[Cell, int], Any] = {}
        self._written: dict[Cell, int] = {}
        self._open_tab: Any = None

    def write(self) -> None:
        sheet = self._sheet
        rank_column = sheet.header.index("rank") if "rank" in sheet.header else None
        for page in sheet.pages():
            by_rank: dict[Cell, list[tuple[Sequence[Cell], Highlight]]] = {}
            rows = zip(*(column.tolist() for column in sheet.columns(page)), strict=True)
            for row in zip(rows, sheet.highlights(page), strict=True):
                by_rank.setdefault(None if rank_column is None else row[0][rank_column], []).append(row)
            for rank, own_rows in by_rank.items():
                for values, highlight in own_rows:
                    self._write_line(*self._next_line(rank), values, highlight)
        if not self._tabs:
            self._next_line(None)
        for tab in self._tabs.values():
            tab.autofilter(0, 0, tab.dim_rowmax, len(sheet.header) - 1)

    def _write_line(self, tab: Any, y: int, values: Sequence[Cell], highlight: Highlight) -> None:
        for x, (name, value) in enumerate(zip(self._sheet.header, values, strict=True)):
            style = self._failing if name in highlight.failing else None
            _write_cell(tab, y, x, value, style or (self._marked if name in highlight.marked else None))

    def _turn_to(self, tab: Any) -> None:
        """Each tab has a scratch file, and a thousand ranks have more than a process may hold open."""
        if tab is not self._open_tab:
            if self._open_tab is not None:
                self._open_tab._opt_close()
            tab._opt_reopen()
            self._open_tab = tab

    def _next_line(self, rank: Cell) -> tuple[Any, int]:
        count = self._written.get(rank, 0)
        self._written[rank] = count + 1
        overflow, y = divmod(count, MAX_ROWS - 1)
        if (rank, overflow) not in self._tabs:
            title = ("rows" if rank is None else f"rank {rank}") + f" ({overflow + 1})" * bool(overflow)
            tab = self._tabs[rank, overflow] = self._book.add_worksheet(title)
            for x, name in enumerate(self._sheet.header):
                tab.set_column(x, x, 44 if name in _WIDE_COLUMNS else max(len(name) + 3, 10))
                tab.write_string(0, x, name, self._bold)
            tab.freeze_panes(1, 0)
        self._turn_to(self._tabs[rank, overflow])
        return self._open_tab, y + 1


def _write_cell(tab: Any, y: int, x: int, value: Cell, style: Any) -> None:
    if value is None or value == "":
        tab.write_blank(y, x, None, style)
    elif isinstance(value, bool):
        tab.write_boolean(y, x, value, style)
    elif isinstance(value, str):
        # The writer passes text that looks like its own rich-text markup through unescaped.
        text = f" {value}" if value.startswith("<r>") else value
        tab.write_string(y, x, printable(text), style)
    elif not math.isfinite(value) or (isinstance(value, int) and abs(value) >= _EXACT_DIGITS):
        tab.write_string(y, x, str(value), style)
    else:
        tab.write_number(y, x, value, style)
