"""Windows, chunks and whole loads agree with NumPy, and read no more than they need."""

import os
import pickle
import tracemalloc
import zlib
from unittest.mock import patch

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_array_equal

from probe_tui.parsers.containers import StoredArray, hdf5_arrays, strided
from probe_tui.parsers.containers.extents import DeflatedExtent, Extent
from probe_tui.parsers.errors import DumpError

SHAPES = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)
STORAGE = np.arange(2000, dtype=">i4")


def assert_agrees(array, expected, data):
    array = pickle.loads(pickle.dumps(array))
    bounds = [sorted(data.draw(st.tuples(*[st.integers(0, length)] * 2))) for length in expected.shape]
    index = tuple(slice(*pair) for pair in bounds)
    native = expected.astype(expected.dtype.newbyteorder("="))
    assert_array_equal(array.window(index), native[(*index, ...)], strict=True)
    assert_array_equal(array.load(), native, strict=True)
    size, flat = data.draw(st.integers(1, 50)), expected.ravel().tolist()
    assert [chunk.tolist() for chunk in array.chunks(size)] == [
        flat[start : start + size] for start in range(0, len(flat), size)
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("windows")


@pytest.fixture(scope="module")
def extents(folder):
    raw = STORAGE.tobytes()
    packed = zlib.compress(raw)[2:-4]
    (folder / "storage").write_bytes(b"pad" + raw + packed)
    path = str(folder / "storage")
    return [
        Extent(path, 3, len(raw)),
        DeflatedExtent(path, 3 + len(raw), len(raw), len(packed), zlib.crc32(raw)),
    ]


@settings(deadline=None, max_examples=300)
@given(shape=SHAPES, data=st.data())
def test_any_strides(extents, shape, data):
    strides = tuple(4 * data.draw(st.integers(0, 90)) for _ in shape)
    offset = 4 * data.draw(st.integers(0, 50))
    extent = data.draw(st.sampled_from(extents))
    array = strided.StridedArray(
        extent, shape, np.dtype("i4"), strides, offset, swapped=not STORAGE.dtype.isnative
    )
    # Tiny thresholds send small arrays down the paths of huge ones.
    names = ("_PIECE_BYTES", "_GAP_BYTES", "_SLAB_BYTES", "_MAPPED_BYTES")
    with patch.multiple(strided, **{name: data.draw(st.sampled_from([1, 16, 200, 9000])) for name in names}):
        assert_agrees(array, np.ndarray(shape, STORAGE.dtype, STORAGE, offset, strides), data)


@settings(deadline=None, max_examples=80)
@given(shape=SHAPES, dtype=st.sampled_from(["<f4", ">f8", "u1", ">c8"]), data=st.data())
def test_files(folder, shape, dtype, data):
    values = (
        np.arange(np.prod(shape, dtype=int))
        .reshape(shape)
        .astype(dtype, order=data.draw(st.sampled_from("CF")))
    )
    path = folder / data.draw(st.sampled_from(["a.npy", "a.npz", "plain.h5", "gzip.h5"]))
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset(
                "w", data=values, compression="gzip" if path.stem == "gzip" and shape else None
            )
    else:
        (np.save if path.suffix == ".npy" else np.savez_compressed)(path, values)
    assert_agrees(StoredArray(str(path)).resolve(), values, data)


@settings(max_examples=150)
@given(shape=array_shapes(max_dims=4, max_side=6), data=st.data())
def test_any_hdf5_chunks(folder, shape, data):
    values = np.arange(np.prod(shape), dtype=">i4").reshape(shape)
    chunks = tuple(data.draw(st.integers(1, length)) for length in shape)
    with h5py.File(folder / "chunked.h5", "w") as file:
        file.create_dataset("w", data=values, chunks=chunks, compression="gzip")
    names = ("_SLAB_BYTES", "_BAND_BYTES", "_CHUNKS_PER_READ")
    with patch.multiple(
        hdf5_arrays, **{name: data.draw(st.sampled_from([1, 3, 40, 9000])) for name in names}
    ):
        assert_agrees(StoredArray(str(folder / "chunked.h5")).resolve(), values, data)


@pytest.mark.parametrize("chunks", [(400, 1), (400, 7), (150, 2), (1, 60)])
def test_a_scan_inflates_each_hdf5_chunk_once(tmp_path, chunks):
    values = np.arange(400 * 60, dtype="f4").reshape(400, 60)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("w", data=values, chunks=chunks, compression="gzip")
    visits, read = np.zeros(hdf5_arrays.chunk_counts(values.shape, chunks)), h5py.Dataset.__getitem__

    def counting(dataset, index):
        visits[tuple(slice(p.start // n, -(-p.stop // n)) for p, n in zip(index, chunks, strict=True))] += 1
        return read(dataset, index)

    array = StoredArray(str(tmp_path / "a.h5")).resolve()
    small = patch.multiple(hdf5_arrays, _SLAB_BYTES=4000, _BAND_BYTES=16000)
    with small, patch.object(h5py.Dataset, "__getitem__", counting):
        assert_array_equal(np.concatenate(list(array.chunks(100))), values.ravel())
    assert (visits == 1).all()


def hollow_array(path, side, fortran_order):
    np.lib.format.open_memmap(path, "w+", "f4", (side, side), fortran_order)
    return StoredArray(str(path)).resolve()


@pytest.mark.parametrize("fortran_order", [False, True])
def test_a_window_reads_only_its_own_bytes(tmp_path, fortran_order):
    array = hollow_array(tmp_path / "a.npy", 4096, fortran_order)
    with patch("os.pread", wraps=os.pread) as pread:
        array.window((slice(2000, 2020), slice(100, 110)))
    assert sum(call.args[1] for call in pread.call_args_list) == 20 * 10 * 4
    assert len(pickle.dumps(array)) < 1000


@pytest.mark.parametrize(("fortran_order", "megabytes"), [(False, 2), (True, 90)])
def test_a_scan_takes_bounded_memory(tmp_path, fortran_order, megabytes):
    array = hollow_array(tmp_path / "a.npy", 6000, fortran_order)
    tracemalloc.start()
    try:
        assert sum(chunk.size for chunk in array.chunks(1 << 16)) == array.size
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


def test_load_maps_the_file_read_only(tmp_path):
    values = hollow_array(tmp_path / "a.npy", 512, False).load()
    assert not values.flags.writeable
    np.load(tmp_path / "a.npy", mmap_mode="r+")[3, 4] = 7
    assert values[3, 4] == 7


def test_a_file_that_shrinks_after_listing_is_an_error(tmp_path):
    array = hollow_array(tmp_path / "a.npy", 512, False)
    os.truncate(tmp_path / "a.npy", 1000)
    for read in (array.load, lambda: list(array.chunks(100))):
        with pytest.raises(DumpError, match="cut short"):
            read()
