"""Writes one tensor into each uncompressed container, a chunk at a time and without torch."""

import json
import math
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import h5py
import numpy as np

Shape = tuple[int, ...]
Chunks = Iterable[np.ndarray]  # whole rows, in order

_TORCH_ALIGNMENT = 64
_TORCH_STORAGES = {"float32": b"FloatStorage", "int64": b"LongStorage"}


def write_npy(path: Path, shape: Shape, chunks: Chunks) -> None:
    with path.open("wb") as file:
        _stream_npy(file, shape, chunks)


def write_npz(path: Path, shape: Shape, chunks: Chunks) -> None:
    with zipfile.ZipFile(path, "w") as archive, archive.open("weight.npy", "w", force_zip64=True) as file:
        _stream_npy(file, shape, chunks)


def write_hdf5(path: Path, shape: Shape, chunks: Chunks) -> None:
    with h5py.File(path, "w") as file:
        dataset, row = file.create_dataset("weight", shape, "f4"), 0
        for chunk in chunks:
            dataset[row : row + len(chunk)] = chunk
            row += len(chunk)


def write_safetensors(path: Path, shape: Shape, chunks: Chunks) -> None:
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * math.prod(shape)]}
    header = json.dumps({"weight": entry}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        _stream(file, chunks)


def write_torch(path: Path, shape: Shape, chunks: Chunks, dtype: str = "float32") -> None:
    is_large = math.prod(shape) * np.dtype(dtype).itemsize > 2**30
    with path.open("wb") as raw, zipfile.ZipFile(raw, "w") as archive:

        def add(name: str, content: bytes) -> None:
            archive.writestr(zipfile.ZipInfo(f"{path.stem}/{name}"), content)

        add("data.pkl", _tensor_pickle(shape, dtype))
        add(".format_version", b"1")
        add(".storage_alignment", b"%d" % _TORCH_ALIGNMENT)
        add("byteorder", b"little")
        storage = zipfile.ZipInfo(f"{path.stem}/data/0")
        # The local header, the name, our padding field's own header, and the zip64 field.
        padding = -(raw.tell() + 30 + len(storage.filename) + 4 + 20 * is_large) % _TORCH_ALIGNMENT
        storage.extra = b"FB" + struct.pack("<H", padding) + b"Z" * padding
        with archive.open(storage, "w", force_zip64=is_large) as file:
            _stream(file, chunks)
        add("version", b"3\n")
        add(".data/serialization_id", b"0" * 40)


WRITERS: dict[str, Callable[[Path, Shape, Chunks], None]] = {
    "npy": write_npy,
    "npz": write_npz,
    "h5": write_hdf5,
    "safetensors": write_safetensors,
    "pt": write_torch,
}


def _stream_npy(file: IO[bytes], shape: Shape, chunks: Chunks) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    _stream(file, chunks)


def _stream(file: IO[bytes], chunks: Chunks) -> None:
    for chunk in chunks:
        file.write(chunk.reshape(-1).view(np.uint8).data)


def _tensor_pickle(shape: Shape, dtype: str) -> bytes:
    """The opcodes of `torch.save`, with its memo entries, which a reader has to get through too."""

    def plain(value: object) -> bytes:
        return pickle.dumps(value, 2)[2:-1].removesuffix(b"q\x00")

    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    memoised = [
        b"ctorch._utils\n_rebuild_tensor_v2\n",
        b"((" + plain("storage"),
        b"ctorch\n" + _TORCH_STORAGES[dtype] + b"\n",
        plain("0"),
        plain("cpu"),
        plain(math.prod(shape)) + pickle.TUPLE,
        pickle.BINPERSID + plain(0) + plain(shape),
        plain(strides),
        pickle.NEWFALSE + b"ccollections\nOrderedDict\n",
        pickle.EMPTY_TUPLE + pickle.REDUCE,
        pickle.TUPLE,
        pickle.REDUCE,
    ]
    body = b"".join(part + pickle.BINPUT + bytes([number]) for number, part in enumerate(memoised))
    return pickle.PROTO + b"\x02" + body + pickle.STOP
