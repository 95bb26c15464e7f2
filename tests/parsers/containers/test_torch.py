import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from probe_tui.parsers.containers import StoredArray, read_members, torch_tree
from probe_tui.parsers.errors import DumpError

DATA = Path(__file__).parents[2] / "data" / "containers"
EXPECTED = json.loads((DATA / "expected.json").read_text())


def members_of(folder, pickled, order="little", compression=zipfile.ZIP_STORED):
    """The members of an archive with this pickle. The storage that it may name holds the bytes 0 to 7."""
    with zipfile.ZipFile(folder / "a.pt", "w", compression) as archive:
        archive.writestr("a/data.pkl", pickled)
        archive.writestr("a/byteorder", order)
        if b"storage" in pickled:
            archive.writestr("a/data/0", bytes(range(8)))
    return read_members(folder / "a.pt", folder)


def tensor_pickle(offset, shape, strides, storage=b"ShortStorage", key=b"0"):
    geometry = b"".join(pickle.dumps(part, 2)[2:-1] for part in (offset, shape, strides))
    reference = b"(Vstorage\nctorch\n" + storage + b"\nV" + key + b"\nVnpu:0\nK\4tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + reference + geometry + b"\x89}tR."


@pytest.mark.parametrize("name", EXPECTED)
def test_reads_what_torch_wrote(name):
    array, expected = StoredArray(str(DATA / name)).resolve(), EXPECTED[name]
    assert (f"torch.{array.dtype.name}", list(array.shape)) == (expected["dtype"], expected["shape"])
    for values in (array.load().ravel(), np.concatenate(list(array.chunks(5)))):
        numbers = values.view("f4") if values.dtype.kind == "c" else values
        assert_array_equal(numbers.astype("f8"), [float(value) for value in expected["values"]])


@pytest.mark.parametrize("name", ["checkpoint.pt", "checkpoint_protocol5.pt", "checkpoint_legacy.pt"])
def test_a_checkpoint_is_flattened(name):
    members = {member.key: member for member in read_members(DATA / name, DATA)}
    weight = np.arange(12.0).reshape(3, 4)
    assert "_rebuild_sparse_tensor" in members.pop("sparse").problem
    assert {key: m.array.load().tolist() if m.array else m.scalar for key, m in members.items()} == {
        "model/fc.weight": weight.tolist(),
        "model/fc.bias": [4, 5, 6, 7],
        "optimizer/state/0/step": 7,
        "optimizer/groups/0/lr": 0.01,
        "optimizer/groups/0/betas/0": 0.9,
        "optimizer/groups/0/betas/1": 0.99,
        "column": [2, 6, 10],
        "negated": (-weight).tolist(),
        "empty": [],
        "epoch": 3,
        "done": False,
        "best": "None",
        "seed": hex(1 << 100),
        "losses": [step / 4 for step in range(20)],
        "size": "(3, 4)",
        "device": "cuda:1",
        "dtype": "torch.float16",
        "args/name": "权重",
        "numpy": [[0, 1, 2], [3, 4, 5]],
        "numpy_scalar": 1.5,
        "last": [True, False],
    }


def test_a_big_endian_archive_that_was_zipped_again(tmp_path):
    (member,) = members_of(tmp_path, tensor_pickle(1, (2,), (2,)), "big", zipfile.ZIP_DEFLATED)
    assert member.array.load().tolist() == [0x0203, 0x0607]


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        (tensor_pickle(1, (4,), (1,)), "cut short"),
        (tensor_pickle(0, (2,), (4,)), "cut short"),
        (tensor_pickle(-1, (1,), (1,)), "damaged offset"),
        (tensor_pickle(3, (2,), (-1,)), "damaged strides"),
        (tensor_pickle(0, (2, 2), (1,)), "damaged strides"),
        (tensor_pickle(0, (1 << 50,), (0,)), "expands"),
        (tensor_pickle(0, (0, 1 << 62, 1 << 62), (1, 1, 1)), "too large"),
        (tensor_pickle(0, (1,) * 40, (1,) * 40), "axes"),
        (tensor_pickle(0, (1,), (1,), key=b"../../a.pt"), "missing from the archive"),
        (tensor_pickle(0, (1,), (1,), storage=b"NewStorage"), "NewStorage is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tensor_must_fit_its_storage(tmp_path, pickled, cause):
    (member,) = members_of(tmp_path, pickled)
    assert cause in member.problem


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickled_code_is_not_run_and_costs_one_member(tmp_path, protocol):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    bad, good = members_of(tmp_path, pickle.dumps({"bad": Toucher(), "good": 1.5}, protocol))
    assert not (tmp_path / "touched").exists()
    assert "open, and pickled code is never run" in bad.problem
    assert (good.key, good.scalar) == ("good", 1.5)


def test_a_list_that_holds_itself_is_walked_once(tmp_path):
    loop = [1]
    loop.append(loop)
    assert [member.key for member in members_of(tmp_path, pickle.dumps(loop))] == ["0"]


def test_deep_nesting_costs_one_member(tmp_path):
    (member,) = members_of(tmp_path, b"N" + b"\x85" * 50_000 + b".")
    assert "nested" in member.problem


def test_a_deep_key_and_a_huge_memo_index_are_harmless(tmp_path):
    (member,) = members_of(tmp_path, b"}r\xff\xff\xff\x7fN" + b"\x85" * 50_000 + b"K\5s.")
    assert member.scalar == 5


def test_values_that_multiply_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_tree, "MAX_ENTRIES", 1000)
    bomb = []
    for _ in range(50):
        bomb = [bomb, bomb]
    with pytest.raises(DumpError, match="entries"):
        members_of(tmp_path, pickle.dumps(bomb))


def test_a_false_length_allocates_nothing(tmp_path):
    with pytest.raises(DumpError, match="damaged"):
        members_of(tmp_path, b"\x8e" + (1 << 50).to_bytes(8, "little") + b".")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # invalid escapes in protocol 0 strings
@settings(deadline=None, max_examples=300)
@given(data=st.data())
def test_a_changed_pickle_with_a_right_checksum_fails_plainly(tmp_path_factory, data):
    with zipfile.ZipFile(DATA / "checkpoint.pt") as archive:
        pickled = bytearray(archive.read("checkpoint/data.pkl"))
    pickled[data.draw(st.integers(0, len(pickled) - 1))] = data.draw(st.integers(0, 255))
    try:
        members = members_of(tmp_path_factory.getbasetemp(), bytes(pickled))
    except DumpError:
        return
    assert all(member.array or member.problem or member.scalar is not None for member in members)


@pytest.mark.parametrize(("value", "dtype"), [(float(np.float32(0.1)), "float32"), (0.1, "float64")])
def test_a_long_list_of_floats_is_as_narrow_as_its_values(tmp_path, value, dtype):
    [member] = members_of(tmp_path, pickle.dumps([value] * 17, 2))
    assert (member.array.dtype, member.array.load().tolist()) == (dtype, [value] * 17)
