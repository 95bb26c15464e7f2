"""The tensors of a GGUF file as arrays. Quantised ones are decoded as they are read."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probe_tui.parsers.containers.elements import c_strides, is_swapped
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import checked_sizes
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.ggml.package import HOW_TO_INSTALL, gguf_package
from probe_tui.parsers.ggml.quantisation import ERRORS, error_of_bits
from probe_tui.parsers.layouts.gguf.header import Tensor
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Array, LazyArray, Window, shape_of

_PLAIN = {
    0: "float32", 1: "float16", 28: "float64", 30: "bfloat16",
    24: "int8", 25: "int16", 26: "int32", 27: "int64",
}  # fmt: skip
_GROUP_ELEMENTS = 1 << 16  # what is decoded at once. It fits the CPU's cache
_PACKAGE_GROUP = 16  # the package takes this many rows at a time, however short they are


class Stored(NamedTuple):
    array: LazyArray
    size: int  # in bytes
    quantisation: str = ""
    error: float = 0.0


@dataclass
class QuantisedArray(LazyArray):
    """Blocks run along the last axis, and never cross a row."""

    blocks: StridedArray  # of bytes
    type: int
    block_length: int
    block_bytes: int

    def __post_init__(self) -> None:
        *outer, row_bytes = self.blocks.shape
        self.shape = (*outer, row_bytes // self.block_bytes * self.block_length)
        self.dtype = np.dtype(np.float32)

    def window(self, index: Window) -> Array:
        if 0 in shape_of(index):
            return np.zeros(shape_of(index), self.dtype)
        *outer, span = index
        first, stop = span.start // self.block_length, -(-span.stop // self.block_length)
        packed = self.blocks.window((*outer, slice(first * self.block_bytes, stop * self.block_bytes)))
        values = self._decode(packed.reshape(-1, self.block_bytes)).reshape(*packed.shape[:-1], -1)
        skipped = first * self.block_length
        return values[..., span.start - skipped : span.stop - skipped]

    def _decode(self, blocks: Array) -> Array:
        if (gguf := gguf_package()) is None:  # on a cluster's worker
            raise DumpError(f"a quantised tensor {HOW_TO_INSTALL}")
        kind = gguf.GGMLQuantizationType(self.type)
        # The blocks are laid out as rows of a good length for the package.
        row = min(len(blocks), max(1, _GROUP_ELEMENTS // _PACKAGE_GROUP // self.block_length))
        rows = np.pad(blocks, ((0, -len(blocks) % row), (0, 0))).reshape(-1, row * self.block_bytes)
        try:
            with np.errstate(all="ignore"):  # a damaged scale may be infinite
                values: Array = gguf.dequantize(rows, kind)
        except NotImplementedError:
            raise DumpError(f"the gguf package cannot decode {kind.name}") from None
        return values.reshape(-1)[: len(blocks) * self.block_length]


def stored(path: str, file_size: int, tensor: Tensor) -> Stored:
    shape = checked_sizes(tensor.shape, "shape")
    extent = Extent(path, tensor.start, max(file_size - tensor.start, 0))
    if tensor.type in _PLAIN:
        dtype = numpy_dtype(_PLAIN[tensor.type])
        strides = c_strides(shape, dtype.itemsize)
        array = StridedArray(extent, shape, dtype, strides, swapped=is_swapped("little"))
        return Stored(array, array.size * dtype.itemsize)
    if (gguf := gguf_package()) is None:
        raise DumpError(f"a quantised tensor {HOW_TO_INSTALL}")
    if tensor.type not in gguf.GGML_QUANT_SIZES:
        raise DumpError(f"the gguf package knows no tensor type {tensor.type}; a newer one may")
    name = gguf.GGMLQuantizationType(tensor.type).name
    length, size = gguf.GGML_QUANT_SIZES[tensor.type]
    if not shape or shape[-1] % length:
        raise DumpError(f"shape {shape} cannot be cut into {name} blocks of {length}")
    packed = (*shape[:-1], shape[-1] // length * size)
    if (needed := math.prod(packed)) > extent.size:
        raise DumpError(f"cut short: shape {shape} needs {needed:,} bytes, but has {extent.size:,}")
    blocks = StridedArray(extent, packed, np.dtype(np.uint8), c_strides(packed, 1))
    error = ERRORS.get(name) or error_of_bits(8 * size / length)
    return Stored(QuantisedArray(blocks, tensor.type, length, size), needed, name, error)
