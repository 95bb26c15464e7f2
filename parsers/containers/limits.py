"""Limits well above real use, past which a file is refused before it costs time or memory."""

import math
import sys

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Shape

MAX_AXES = 32  # all that NumPy 1 can hold
MAX_NESTING = 64  # checkpoints and HDF5 groups nest fewer than ten deep
MAX_ENTRIES = 1 << 20  # the largest checkpoints hold about 100,000 tensors
MAX_KEY_CHARS = 1 << 27  # all keys of a file together: 128 for each entry
MAX_EXPANDED_BYTES = 1 << 34  # of an array larger than its data (stride 0, unwritten chunks): a minute's scan
MAX_DEFLATE_RATIO = 1040  # deflate cannot pass 1,032, so a larger declared size is false
MAX_NPY_HEADER_BYTES = 1 << 16  # a plain header takes 128; this fits a thousand named fields
MAX_SAFETENSORS_HEADER_BYTES = 100_000_000  # the format's own limit
MAX_PICKLE_BYTES = 1 << 27  # tensor data lies outside the pickle, which takes 200 bytes a tensor
MAX_PICKLE_OPCODES = 1 << 22  # a tensor takes 30
MAX_METADATA_OPCODES = 1 << 25  # a chunk of a distributed checkpoint takes about 70
MAX_CHECKPOINT_INDEX_BYTES = 1 << 27  # a variable takes about 100 bytes
MAX_STRING_TENSOR_BYTES = 1 << 28  # read whole; a vocabulary of ten million words takes 100 MB
MAX_PIECES = 1 << 14  # a partitioned variable has a slice or a few for each parameter server
MAX_OP_HEADER_BYTES = 1 << 22  # an input or output takes about 100 bytes
MAX_HDF5_CHUNK_BYTES = 1 << 30  # a compressed chunk is inflated whole; 1 MB is usual
MAX_HDF5_CHUNKS = 1 << 24  # of a dataset with more chunks than its file has bytes: a minute's scan
MAX_HDF5_LINK_HOPS = 16  # HDF5's own limit
MAX_HDF5_REVISITS = 20_000  # groups linked twice at every level would multiply without end


def checked_sizes(values: object, what: str) -> tuple[int, ...]:
    """A shape, strides or offsets as a file declares them."""
    if not isinstance(values, tuple | list):
        raise DumpError(f"damaged {what}")
    if len(values) > MAX_AXES:
        raise DumpError(f"more than {MAX_AXES} axes")
    for value in values:
        if type(value) is not int or not 0 <= value <= sys.maxsize:
            raise DumpError(f"damaged {what}")
    return tuple(values)


def check_expansion(shape: Shape, itemsize: int, stored_bytes: int) -> None:
    """Refuse a shape that is out of all proportion to the data behind it."""
    if math.prod(shape) * itemsize > max(stored_bytes, MAX_EXPANDED_BYTES):
        raise DumpError(f"shape {shape} expands to more than {MAX_EXPANDED_BYTES >> 30} GB")
    if 0 in shape and math.prod(filter(None, shape)) * itemsize > sys.maxsize:
        raise DumpError(f"shape {shape} is too large")
