"""Single elements as text."""

from typing import Any

import numpy as np

from probe_tui.core.printable import printable


def brief(value: Any, width: int) -> str:
    """As many digits as fit."""
    if isinstance(value, bytes | str):
        text = printable(value.decode(errors="replace") if isinstance(value, bytes) else value)
        return text if len(text) <= width else text[: width - 1] + "…"
    if isinstance(value, bool | int | np.integer | np.bool_) and len(str(value)) <= width:
        return str(value)
    number = complex(value) if isinstance(value, complex | np.complexfloating) else float(value)
    if number != number:
        return "NaN"
    candidates = []
    if isinstance(number, float) and 0.01 <= abs(number) < 1000:
        candidates.append(f"{number:.{max(1, min(6, width - 4))}f}")  # one width of fraction aligns a column
    elif isinstance(number, float) and 0 < abs(number) < 0.01:
        candidates += [f"{number:.{digits}e}" for digits in (2, 1, 0)]
    candidates += [f"{number:.{digits}g}" for digits in (6, 5, 4, 3, 2, 1)]
    candidates = [text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e") for text in candidates]
    return next((text for text in candidates if len(text) <= width), candidates[-1][: width - 1] + "…")


def in_full(value: Any) -> str:
    """The fewest digits that identify the element in its own dtype."""
    if isinstance(value, bytes | str):
        return printable(repr(value.decode(errors="replace") if isinstance(value, bytes) else str(value)))
    return "NaN" if str(value) == "nan" else str(value)
