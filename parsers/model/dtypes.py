"""One spelling for each dtype: NumPy's, extended by ml_dtypes."""

from functools import cache
from typing import Any

import numpy as np

from probe_tui.parsers.errors import DumpError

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
