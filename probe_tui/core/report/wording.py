"""How verdicts and places are written, on the screen and in the report."""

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


def place(table: Table, row: int) -> str:
    """Such as "step 0, rank 1"; empty for a row that has neither."""
    numbers = {"step": table.step[row], "rank": table.rank[row]}
    return ", ".join(f"{axis} {number}" for axis, number in numbers.items() if number >= 0)
