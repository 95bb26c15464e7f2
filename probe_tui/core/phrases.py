"""Numbers as they stand in a sentence. Every package that leaves a remark on a row uses these."""

from collections.abc import Iterable


def number(value: float | int | None, digits: int = 3) -> str:
    if value is None:
        return ""
    if isinstance(value, int) or value == 0:
        return str(int(value))
    return f"{value:.{digits}g}" if 0.01 <= abs(value) < 10**digits else f"{value:.{digits - 1}e}"


def short_number(value: float) -> str:
    """Two digits, in at most seven characters for all but extreme sizes."""
    return f"{value:.2g}" if 1e-3 <= abs(value) < 100 else number(value, 3 if 100 <= abs(value) < 999 else 2)


def times(factor: float) -> str:
    """Two digits, without an exponent."""
    return f"{factor:.1f}" if factor < 10 else f"{float(f'{factor:.2g}'):,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_numbers(numbers: Iterable[int]) -> str:
    """Such as `1,5-9`."""
    spans: list[list[int]] = []
    for one in sorted(set(numbers)):
        if spans and spans[-1][1] == one - 1:
            spans[-1][1] = one
        else:
            spans.append([one, one])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
