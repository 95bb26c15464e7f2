"""The bits of one element on both sides."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probe_tui.parsers.model.dtypes import is_float


@dataclass(frozen=True)
class Bits:
    dtype: str
    fields: str  # what the groups of digits are
    digits: tuple[str, ...]  # a text a side, with a space between groups
    steps: int | None  # how many representable numbers apart two finite floats are

    @property
    def differing(self) -> list[int]:
        """Positions in `digits`."""
        return [at for at, (a, b) in enumerate(zip(self.digits[0], self.digits[-1], strict=True)) if a != b]


def bits_of(elements: list[Any]) -> Bits | None:
    """Two dtypes are shown in one that holds both. None for what is neither a real float nor an integer."""
    dtype = _common_dtype([np.asarray(element).dtype for element in elements])
    if dtype is None:
        return None
    with np.errstate(all="ignore"):
        values = [np.asarray(element).astype(dtype) for element in elements]
    codes = [int(value.view(f"u{dtype.itemsize}")) for value in values]
    if dtype.kind in "iu":
        digits = tuple(f"{code:0{8 * dtype.itemsize}b}" for code in codes)
        return Bits(dtype.name, "two's complement" if dtype.kind == "i" else "unsigned", digits, None)

    exponent, mantissa = _field_widths(dtype)
    sign_bit = 1 << (exponent + mantissa)
    texts = [f"{code:0{1 + exponent + mantissa}b}" for code in codes]
    digits = tuple(f"{text[0]} {text[1 : 1 + exponent]} {text[1 + exponent :]}" for text in texts)
    ranks = [sign_bit - code if code & sign_bit else code for code in codes]
    steps = abs(ranks[0] - ranks[-1]) if all(np.isfinite(value) for value in values) else None
    return Bits(dtype.name, "sign, exponent, mantissa", digits, steps)


def _field_widths(dtype: np.dtype[Any]) -> tuple[int, int]:
    if issubclass(dtype.type, np.floating):
        info: Any = np.finfo(dtype)
    else:
        import ml_dtypes  # slow to import, but whoever read such an element has paid for that

        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.nexp), int(info.nmant)


def _common_dtype(dtypes: list[np.dtype[Any]]) -> np.dtype[Any] | None:
    floats = [is_float(dtype.name) and dtype.kind != "c" and dtype.itemsize <= 8 for dtype in dtypes]
    if dtypes and all(floats):
        if len(set(dtypes)) == 1:
            return dtypes[0]
        return np.dtype(np.float32 if max(dtype.itemsize for dtype in dtypes) <= 4 else np.float64)
    if dtypes and all(dtype.kind in "iu" for dtype in dtypes):
        common = np.result_type(*dtypes)
        return common if common.kind in "iu" else None
    return None
