"""How verdicts and places are written, on the screen and in the report."""

import numpy as np

from probe_tui.core.phrases import number
from probe_tui.core.table.columns import Figure, Verdict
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
FIGURE_NAMES = {
    Figure.MEDIAN_ROW: "error",
    Figure.SLOPE: "slope",
    Figure.WORST_ROW: "worst row",
    Figure.WORST_LINE: "worst row or column",
    Figure.WORST_ELEMENT: "worst element",
    Figure.ZEROS: "error",
    Figure.UPDATE: "error of its update",
}


def place(table: Table, row: int) -> str:
    """Such as "step 0, rank 1"; empty for a row that has neither."""
    numbers = {"step": table.step[row], "rank": table.rank[row]}
    return ", ".join(f"{axis} {number}" for axis, number in numbers.items() if number >= 0)


def percent(share: float) -> str:
    """Such as "1.2%". A share below a hundredth of a percent reads better as a plain number."""
    share = float(share)
    return f"{float(f'{100 * share:.2g}'):,g}%" if share >= 1e-4 else number(share, 2)


def against(test: float, golden: float) -> str:
    """Such as "2e-4 against 1e-4", with as many digits as tell them apart."""
    for digits in range(3, 10):
        words = [_setting(value, digits) for value in (test, golden)]
        if words[0] != words[1]:
            break
    return " against ".join(words)


def _setting(value: float, digits: int) -> str:
    if 0 < abs(value) < 0.01:
        return np.format_float_scientific(value, digits - 1, trim="-", exp_digits=1)
    return f"{value:.{max(digits, 6) if float(value).is_integer() else digits}g}"


def times_golden(factor: float) -> str:
    return f"{f'{factor:,.0f}' if 100 <= abs(factor) < 1e9 else number(factor)} times golden's"
