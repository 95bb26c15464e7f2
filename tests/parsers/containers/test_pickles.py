"""Pickles of arrays, and dicts that NumPy saved."""

import pickle
import random
import tracemalloc
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probe_tui import compare
from probe_tui.parsers.containers import container_by_content, read_members
from probe_tui.parsers.errors import DumpError

LARGE = np.random.default_rng(0).normal(size=(6, 20, 10)).astype("f4")
ARRAYS = {
    "small": LARGE[0, :2].copy(),
    "large": LARGE,
    "fortran": np.asfortranarray(LARGE),
    "permuted": LARGE.transpose(1, 0, 2),
    "permuted_small": LARGE[:2, :3, :4].copy().transpose(1, 0, 2),
    "big_endian": LARGE.astype(">f8"),
    "bfloat16": LARGE.astype(ml_dtypes.bfloat16),
    "empty": np.zeros((0, 3)),
    "number": np.float32(1.5),
    "words": np.array(["a", "bc"]),
}
WRITERS = {
    **{f"protocol{n}.pkl": lambda path, it, n=n: path.write_bytes(pickle.dumps(it, n)) for n in (2, 3, 4, 5)},
    "dict.npy": np.save,
    "stored.npz": lambda path, it: np.savez(path, **{"": it}),
    "deflated.npz": lambda path, it: np.savez_compressed(path, **{"": it}),
}


def members(path):
    return {member.key: member for member in read_members(path, path.parent)}


@pytest.mark.parametrize("name", WRITERS)
def test_arrays_keep_their_values(tmp_path, name):
    WRITERS[name](tmp_path / name, ARRAYS)
    found = pickle.loads(pickle.dumps(members(tmp_path / name)))  # as on the way to a worker
    assert list(found) == list(ARRAYS)
    for key, expected in ARRAYS.items():
        assert found[key].array.dtype.name == expected.dtype.name
        assert_array_equal(found[key].array.load(), expected)
    for key in ("large", "fortran", "permuted"):
        array = found[key].array
        assert_array_equal(np.concatenate(list(array.chunks(77))), ARRAYS[key].ravel())
        assert_array_equal(array.window((slice(2, 5), slice(1, 3), slice(4, 9))), ARRAYS[key][2:5, 1:3, 4:9])


def test_numpy_1_and_2_name_their_modules_differently(tmp_path):
    newer = pickle.dumps(LARGE, 2).replace(b"numpy.core", b"numpy._core")
    (tmp_path / "2.pkl").write_bytes(newer)
    (tmp_path / "1.pkl").write_bytes(newer.replace(b"numpy._core", b"numpy.core"))
    for name in ("1.pkl", "2.pkl"):
        assert_array_equal(members(tmp_path / name)[""].array.load(), LARGE)


@pytest.mark.parametrize("name", ["protocol2.pkl", "protocol4.pkl", "protocol5.pkl", "dict.npy"])
def test_listing_leaves_large_arrays_in_the_file(tmp_path, name):
    WRITERS[name](tmp_path / name, {"first": np.ones(3)})
    members(tmp_path / name)  # for its imports
    WRITERS[name](tmp_path / name, {"w": np.ones(1 << 20)})
    tracemalloc.start()
    shape = members(tmp_path / name)["w"].array.shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (1 << 20,)
    assert peak < 1 << 21


def test_dumps_appended_to_one_file_survive_a_cut_in_the_last(tmp_path):
    parts = [pickle.dumps(value) for value in ("stem", [LARGE], {"loss": 0.5}, LARGE)]
    (tmp_path / "log").write_bytes(b"".join(parts)[:-100])
    found = members(tmp_path / "log")
    assert list(found) == ["", "#2/0", "#3/loss", "#4"]
    assert_array_equal(found["#2/0"].array.load(), LARGE)
    assert "cut short" in found["#4"].problem


@pytest.mark.parametrize("protocol", [2, 4])
def test_torch_tensors_in_a_plain_pickle(tmp_path, protocol):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(LARGE)[1:].transpose(0, 2), torch.arange(3), torch.ones(2).bfloat16()]
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(tensors, protocol))
    for member, tensor in zip(members(tmp_path / "a.pkl").values(), tensors, strict=True):
        assert f"torch.{member.array.dtype.name}" == str(tensor.dtype)
        assert member.array.load().tolist() == tensor.tolist()


def test_a_pickle_pairs_with_an_npz(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"stem": LARGE, "head": LARGE}))
    np.savez(tmp_path / "b.npz", stem=LARGE, head=LARGE + 1)
    rows = compare(tmp_path / "a.pkl", tmp_path / "b.npz", jobs=0, cache=False).rows
    assert {row.name: row.verdict for row in rows} == {"stem": "identical", "head": "differs"}


@pytest.mark.parametrize("value", [np.array([{"a": 1}]), np.array([LARGE, None], object), np.array(None)])
def test_other_object_arrays_stay_unreadable(tmp_path, value):
    np.savez(tmp_path / "a.npz", bad=value, saved={"bad": value, "good": LARGE})
    found = members(tmp_path / "a.npz")
    assert "Python objects" in found["bad"].problem
    assert "Python objects" in found["saved/bad"].problem
    assert found["saved/good"].array.shape == LARGE.shape


@pytest.mark.parametrize(
    ("content", "is_array_file"),
    [
        (pickle.dumps([0.5, 0.25, 0.125, 0.1]), True),
        (pickle.dumps(list(range(20))), True),
        (pickle.dumps({"prompt": "x" * 5000, "logits": LARGE}), True),
        (pickle.dumps({"lr": 0.1, "output": "run_a"}), False),
        (b"\x80\x03" + LARGE.tobytes() + b"numpy.core", False),
    ],
    ids=["floats", "integers", "late array", "options", "raw numbers"],
)
def test_only_a_pickle_of_data_is_an_array_file(tmp_path, content, is_array_file):
    (tmp_path / "a").write_bytes(content)
    assert bool(container_by_content(tmp_path / "a")) == is_array_file


def values_in(path):
    found = {}
    with suppress(DumpError):
        for key, member in members(path).items():
            assert member.array or member.problem or member.scalar is not None
            with suppress(DumpError):
                found[key] = member.array and member.array.load().tobytes()
    return found


@pytest.mark.filterwarnings("ignore")  # NumPy and Python remark on odd type codes and escapes
@pytest.mark.parametrize("name", WRITERS)
def test_fuzzed_files_give_values_or_plain_errors(tmp_path, name):
    path, chance = tmp_path / name, random.Random(0)
    WRITERS[name](
        path, {"a": LARGE[0, :2].T, "b": [LARGE[:2].copy(), 1.5, {"x"}], "c": ARRAYS["bfloat16"][0, 0]}
    )
    content, whole = path.read_bytes(), values_in(path)
    for _ in range(150):
        at = chance.choice([chance.randrange(500), len(content) - 1 - chance.randrange(300)])
        path.write_bytes(content[:at] + chance.randbytes(1) + content[at + 1 :])
        values_in(path)
        path.write_bytes(content[:at])
        assert all(values == whole[key] for key, values in values_in(path).items() if values)
