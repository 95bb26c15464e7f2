"""How numbers, places and text from a dump are put into words, on the screen and in the report."""

from probe_tui.core.table.columns import Verdict
from probe_tui.core.table.table import Table

# A verdict is never shown by colour alone.
SYMBOLS = {
    Verdict.PENDING: "·",
    Verdict.IDENTICAL: "=",
    Verdict.FINITE: "✓",
    Verdict.CLOSE: "≈",
    Verdict.UNCHECKED: "?",
    Verdict.ONLY_TEST: "+",
    Verdict.ONLY_GOLDEN: "-",
    Verdict.UNREADABLE: "!",
    Verdict.DIFFERS: "✗",
    Verdict.SHAPE: "≠",
    Verdict.NONFINITE: "∞",
}


def number(value: float | int | None, digits: int = 3) -> str:
    if value is None:
        return ""
    if isinstance(value, int) or value == 0:
        return str(int(value))
    return f"{value:.{digits}g}" if 0.01 <= abs(value) < 10**digits else f"{value:.{digits - 1}e}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def place(table: Table, row: int) -> str:
    """Such as "step 0, rank 1"; empty for a row that has neither."""
    return ", ".join(f"{axis} {table[axis][row]}" for axis in ("step", "rank") if table[axis][row] >= 0)
