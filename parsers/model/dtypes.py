"""One spelling for each dtype, that of NumPy and ml_dtypes, and the range of each float type."""

import math
import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array

_ALIASES = {
    "fp64": "float64",
    "double": "float64",
    "fp32": "float32",
    "float": "float32",
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "long": "int64",
    "bool_": "bool",
}


class FloatRange(NamedTuple):
    eps: float  # the step from 1 to the next number
    smallest_normal: float
    largest: float

    @property
    def smallest(self) -> float:
        return self.smallest_normal * self.eps

    @property
    def overflows_from(self) -> float:
        """Half a step beyond the largest number."""
        return self.largest + math.ldexp(self.eps, math.frexp(self.largest)[1] - 2)


# Written out, since asking ml_dtypes would slow the start.
FLOATS = {
    "float8_e4m3fn": FloatRange(2.0**-3, 2.0**-6, 448.0),
    "float8_e5m2": FloatRange(2.0**-2, 2.0**-14, 57344.0),
    "float16": FloatRange(2.0**-10, 2.0**-14, 65504.0),
    "bfloat16": FloatRange(2.0**-7, 2.0**-126, 2.0**128 - 2.0**120),
    "float32": FloatRange(2.0**-23, 2.0**-126, 2.0**128 - 2.0**104),
    "float64": FloatRange(2.0**-52, 2.0**-1022, sys.float_info.max),
}
_NARROW_FLOATS = ("bfloat16", "float8_", "float6_", "float4_")


@cache
def canonical_name(spelling: str) -> str:
    """`torch.float32`, `Float32` and `fp32` all give `float32`."""
    name = spelling.rpartition(".")[2].rpartition("::")[2].lower()
    return _ALIASES.get(name, name)


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype of a canonical name."""
    try:
        if name.startswith(_NARROW_FLOATS):
            import ml_dtypes

            scalar_type: type[np.generic] = getattr(ml_dtypes, name)
            return np.dtype(scalar_type)
        return np.dtype(name)
    except (AttributeError, TypeError):
        raise DumpError(f"dtype {name} is not supported") from None


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """The canonical name of a dtype, whatever its byte order or string length."""
    return {"U": "str", "S": "bytes", "O": "bytes"}.get(dtype.kind, dtype.name)


def is_float(name: str) -> bool:
    """Whether values of this dtype are rounded. Complex numbers are."""
    return name.startswith(("float", "bfloat", "complex"))


def is_narrow_float(name: str) -> bool:
    """Whether it has 16 bits or fewer."""
    return name == "float16" or name.startswith(_NARROW_FLOATS)


@cache
def is_integer(name: str) -> bool:
    return name.startswith(("int", "uint", "bool"))


def widen(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)
