import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probe_tui.parsers.containers import StoredArray, read_members
from probe_tui.parsers.errors import DumpError

GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    "plain": GRID.astype("f4"),
    "fortran": np.asfortranarray(GRID),
    "big_endian": GRID.astype(">f2"),
    "big_endian_complex": (GRID + 1j).astype(">c8"),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "u1"),
    "bool": GRID % 2 == 0,
    "text": np.array(["a", "权重"], ">U2"),
    "bytes": np.array([b"ab", b"c"]),
    "bfloat16": GRID.astype(ml_dtypes.bfloat16),
}


def npy_bytes(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def load(path):
    return StoredArray(str(path)).resolve().load()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("name", ARRAYS)
def test_reads_what_numpy_wrote_in_native_order(tmp_path, name, version):
    with (tmp_path / "a.npy").open("wb") as stream:
        np.lib.format.write_array(stream, ARRAYS[name], version)
    values = load(tmp_path / "a.npy")
    assert values.dtype.isnative
    assert (values.shape, values.dtype.name) == (ARRAYS[name].shape, ARRAYS[name].dtype.name)
    assert_array_equal(values, ARRAYS[name])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_keeps_its_order_and_loses_only_the_object_array(tmp_path, save):
    save(tmp_path / "a.npz", objects=np.array([{}]), **ARRAYS)
    objects, *members = read_members(tmp_path / "a.npz", tmp_path)
    assert "Python objects" in objects.problem
    assert [member.key for member in members] == list(ARRAYS)
    for member in members:
        assert_array_equal(member.array.load(), ARRAYS[member.key])


def test_a_structured_array_gives_a_member_for_each_field(tmp_path):
    table = np.zeros(3, [("id", ">i8"), ("state", [("m", "f4", (2,)), ("tag", "U2")])])
    table["id"], table["state"]["m"], table["state"]["tag"] = [5, 6, 7], [[1, 2], [3, 4], [5, 6]], "ab"
    np.save(tmp_path / "a.npy", table)
    found = {
        member.key: member.array.load().tolist() for member in read_members(tmp_path / "a.npy", tmp_path)
    }
    assert found == {"id": [5, 6, 7], "state/m": [[1, 2], [3, 4], [5, 6]], "state/tag": ["ab"] * 3}


@pytest.mark.parametrize(
    ("descr", "shape", "data", "expected"),
    [("<i2", "(2L,)", b"\1\0\2\0", [1, 2]), ("<f1", "(1,)", b"\x3c", [1.0]), ("|V1", "(1,)", b"x", [b"x"])],
)
def test_headers_of_python2_and_of_one_byte_floats(tmp_path, descr, shape, data, expected):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}"
    (tmp_path / "a.npy").write_bytes(npy_bytes(header, data))
    assert load(tmp_path / "a.npy").tolist() == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"some notes about the run", "not a .npy file"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", "header is larger"),
        (npy_bytes("__import__('os')"), "damaged .npy header"),
        (npy_bytes("(" * 5000), "damaged .npy header"),
        (npy_bytes("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "damaged shape"),
        (npy_bytes("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,)}"), "cut short"),
        (npy_bytes("{'descr': '|O', 'fortran_order': False, 'shape': ()}", bytes(8)), "Python objects"),
        (npy_bytes("{'descr': '<U1', 'fortran_order': False, 'shape': ()}", b"\xff" * 4), "damaged text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(tmp_path, content, cause):
    (tmp_path / "a.npy").write_bytes(content)
    with pytest.raises(DumpError, match=cause):
        load(tmp_path / "a.npy")


def test_a_wrong_checksum_of_deflated_data_is_noticed(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, w=GRID)
    with zipfile.ZipFile(path) as archive:
        checksum = archive.getinfo("w.npy").CRC.to_bytes(4, "little")
    path.write_bytes(path.read_bytes().replace(checksum, b"oops"))
    with pytest.raises(DumpError, match="checksum"):
        load(path)


def test_content_overrules_the_ending(tmp_path):
    np.save(tmp_path / "a.npy", GRID)
    assert_array_equal(load((tmp_path / "a.npy").rename(tmp_path / "a.h5")), GRID)


def test_a_stored_array_touches_no_file_until_resolved(tmp_path):
    reference = pickle.loads(pickle.dumps(StoredArray(str(tmp_path / "a.npz"))))
    with pytest.raises(FileNotFoundError):
        reference.resolve()
    np.savez(tmp_path / "a.npz", a=GRID, b=GRID)
    with pytest.raises(DumpError, match="2 entries"):
        reference.resolve()
