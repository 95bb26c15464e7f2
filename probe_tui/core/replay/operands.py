"""Reads the dumped arrays that a replay needs."""

import numpy as np

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Array
from probe_tui.parsers.model.recipes import Operand


def load(operand: Operand) -> Array:
    """The file must have the shape that was checked against the size limit."""
    dtype = numpy_dtype(operand.dtype)
    if operand.array is None:
        return np.zeros(operand.shape, dtype)  # it is empty
    try:
        array = operand.array.resolve()
        if array.shape != operand.shape:
            raise DumpError(f"its file has shape {list(array.shape)}, not {list(operand.shape)}")
        return np.asarray(array.load()).astype(dtype, copy=False)
    except (OSError, DumpError) as error:
        raise DumpError(f"{operand.name}: {file_problem(error)}") from None
