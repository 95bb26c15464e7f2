"""The bits of one element, as each side stores them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probe_tui.parsers.model.dtypes import is_float


@dataclass(frozen=True)
class Bits:
    dtype: str
    fields: tuple[str, ...]  # of a float: its sign, exponent and mantissa
    rank: int | None  # of a finite float, among all that its dtype can hold

    @property
    def digits(self) -> str:
        return " ".join(self.fields)

    def differing(self, other: "Bits") -> list[int]:
        """Positions in `digits`. Both have one dtype."""
        return [at for at, (a, b) in enumerate(zip(self.digits, other.digits, strict=True)) if a != b]

    def steps_to(self, other: "Bits") -> int | None:
        """How many representable numbers apart two finite floats are."""
        return None if self.rank is None or other.rank is None else abs(self.rank - other.rank)


def bits_of(element: Any) -> Bits | None:
    """None for what is neither a real float nor an integer."""
    value = np.asarray(element)
    dtype = value.dtype
    if dtype.kind not in "iu" and not _is_real_float(dtype):
        return None
    code = int(value.view(f"u{dtype.itemsize}"))
    if dtype.kind in "iu":
        return Bits(dtype.name, (f"{code:0{8 * dtype.itemsize}b}",), None)
    exponent, mantissa = _field_widths(dtype)
    sign_bit, text = 1 << (exponent + mantissa), f"{code:0{1 + exponent + mantissa}b}"
    rank = sign_bit - code if code & sign_bit else code
    fields = text[0], text[1 : 1 + exponent], text[1 + exponent :]
    return Bits(dtype.name, fields, rank if np.isfinite(value) else None)


def in_one_dtype(golden: Any, test: Any) -> tuple[Any, Any] | None:
    """Two floats in the dtype with fewer digits, in which their bits can be compared."""
    values = np.asarray(golden), np.asarray(test)
    if values[0].dtype == values[1].dtype:
        return values
    if not all(_is_real_float(value.dtype) for value in values):
        return None
    coarser = min((value.dtype for value in values), key=lambda dtype: _field_widths(dtype)[1])
    with np.errstate(all="ignore"):
        ours, theirs = (value.astype(np.float64).astype(coarser) for value in values)
    return ours, theirs


def _is_real_float(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype.name) and dtype.kind != "c" and dtype.itemsize <= 8


def _field_widths(dtype: np.dtype[Any]) -> tuple[int, int]:
    if issubclass(dtype.type, np.floating):
        info: Any = np.finfo(dtype)
    else:
        import ml_dtypes  # slow to import, but whoever read such an element has paid for that

        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.nexp), int(info.nmant)
