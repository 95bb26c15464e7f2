"""Every byte of a file is in a row, or makes one fail."""

import io
import json
import shutil
import zipfile
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
from builders import by_name, failing, forward, tensor, write_msprobe, write_safetensors

from probe_tui import compare
from probe_tui.parsers.containers import read_members

DATA = Path(__file__).parents[2] / "data"
VALUES = np.arange(40, dtype="f4")
UNREAD = "(unread bytes)"


def torch_save(stream, values, **options):
    torch = pytest.importorskip("torch")
    torch.save({"w": torch.from_numpy(values)}, stream, **options)


WRITERS = {
    "npy": np.save,
    "npz": lambda stream, values: np.savez(stream, w=values),
    "deflated": lambda stream, values: np.savez_compressed(stream, w=values),
    "torch": torch_save,
    "legacy": lambda stream, values: torch_save(stream, values, _use_new_zipfile_serialization=False),
    "safetensors": lambda stream, values: write_safetensors(stream, {"w": values}),
}


def values_in(path):
    return {m.key: m.problem or m.array.load().tolist() for m in read_members(path, path.parent)}


@pytest.mark.parametrize(("outer", "inner"), list(product(WRITERS, repeat=2)))
def test_several_saves_into_one_open_file_are_all_read(tmp_path, outer, inner):
    with (tmp_path / "out").open("wb") as stream:
        for factor, kind in enumerate((outer, inner, outer), 1):
            WRITERS[kind](stream, factor * VALUES)
    found = values_in(tmp_path / "out")
    assert list(found.values()) == [(factor * VALUES).tolist() for factor in (1, 2, 3)]
    assert [key.removesuffix("w").rstrip("/") for key in found] == ["", "#2", "#3"]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_fault_in_any_tensor_of_a_distcp_file_fails(tmp_path):
    torch = pytest.importorskip("torch")
    import torch.distributed.checkpoint as checkpoint

    def save(name, wrong=None):
        state = {key: torch.arange(9.0) + (key == wrong) for key in "abc"}
        checkpoint.save(state, checkpoint_id=tmp_path / name, no_dist=True)
        return tmp_path / name

    golden = save("golden")
    assert compare(golden, save("same"), jobs=0).counts["identical"] == 3
    found = [failing(compare(golden, save(key, key), jobs=0)) for key in "abc"]
    assert [list(rows) for rows in found] == [["a"], ["b"], ["c"]]


def write_hdf5(stream, values, **options):
    with h5py.File(stream, "w", **options) as file:
        file["w"] = values


ALL_WRITERS = WRITERS | {
    "hdf5": write_hdf5,
    "hdf5 latest": lambda stream, values: write_hdf5(stream, values, libver="latest"),
    "hdf5 preamble": lambda stream, values: write_hdf5(stream, values, userblock_size=512),
}


@pytest.mark.parametrize("kind", ALL_WRITERS)
@pytest.mark.parametrize("count", [1, 160, 70_000])
def test_bytes_at_the_end_are_a_failing_row(tmp_path, kind, count):
    ALL_WRITERS[kind](stream := io.BytesIO(), VALUES)
    (tmp_path / "out").write_bytes(stream.getvalue())
    assert list(values_in(tmp_path / "out").values()) == [VALUES.tolist()]
    (tmp_path / "out").write_bytes(stream.getvalue() + b"\7" * count)
    rows = compare(tmp_path / "out", tmp_path / "out", jobs=0).rows
    assert [row.verdict for row in rows] == ["identical", "unreadable"]
    assert f"out: {count:,} byte" in rows[1].note


@pytest.mark.parametrize("kind", WRITERS)
def test_a_second_save_that_is_cut_short_fails_and_the_first_is_read(tmp_path, kind):
    with (tmp_path / "out").open("wb") as stream:
        WRITERS[kind](stream, VALUES)
        WRITERS[kind](stream, VALUES)
        stream.truncate(stream.tell() - 30)
    first, second = values_in(tmp_path / "out").values()
    assert first == VALUES.tolist() and "cut short" in second


def npy_bytes(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_all_of_an_npz_file_counts(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("w.npy", npy_bytes(VALUES))
        archive.writestr("unlisted.npy", npy_bytes(VALUES))
        archive.filelist.pop()
        archive.writestr("w.npy", npy_bytes(-VALUES))
        archive.writestr("two.npy", 2 * npy_bytes(VALUES))
        archive.comment = b"is no data"
    rows = compare(tmp_path / "a.npz", jobs=0).rows
    assert [(row.name, row.golden_min) for row in rows[:3]] == [("w", 0), ("w#2", -39), ("two", 0)]
    assert [row.note.partition(" bytes ")[2][:21] for row in rows[3:]] == [
        "at the end of two.npy",
        "between its members c",
    ]


def test_a_member_of_a_torch_archive_that_no_tensor_uses_fails(tmp_path):
    shutil.copy(DATA / "containers/bfloat16.pt", tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt", "a") as archive:
        archive.writestr("bfloat16/extra.npy", npy_bytes(VALUES))
    assert failing(compare(tmp_path / "a.pt", jobs=0)) == {UNREAD: "unreadable"}


def test_tensors_that_hang_on_others_are_rows(tmp_path):
    torch = pytest.importorskip("torch")

    def save(name, scale):
        weight, plain, state = torch.nn.Parameter(torch.ones(3)), torch.ones(3), torch.nn.ReLU().state_dict()
        weight.scale = plain.scale = state.scale = torch.tensor(scale)
        weight.gain, weight.loader = scale, Path(name)
        torch.save(
            {"weight": weight, "plain": plain, "state": state, torch.tensor(scale): 1}, tmp_path / name
        )
        return tmp_path / name

    comparison = compare(save("a.pt", 1.0), save("b.pt", 2.0), jobs=0)
    assert comparison.as_dict()["changed_settings"] == {
        "weight@gain": ["1.0", "2.0"],
        "weight@loader": ["a.pt", "b.pt"],
    }
    assert failing(comparison) == dict.fromkeys(
        ["weight@scale", "plain@scale", "state@scale", "?@key"], "differs"
    )


def test_a_hole_in_a_safetensors_file_fails(tmp_path):
    header = json.dumps({"w": {"dtype": "U8", "shape": [2], "data_offsets": [4, 6]}}).encode()
    (tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(range(6)))
    found = values_in(tmp_path / "a.safetensors")
    assert found["w"] == [4, 5] and found[UNREAD].startswith("4 bytes between its tensors")


@pytest.mark.parametrize("ending", [".index", ".data-00001-of-00002"])
def test_a_doubled_file_of_a_tensorflow_checkpoint_fails(tmp_path, ending):
    copy = shutil.copytree(DATA / "tf_checkpoint/golden", tmp_path / "copy")
    path = copy / f"model-7{ending}"
    size = path.write_bytes(2 * path.read_bytes()) // 2
    assert values_in(copy / "model-7.index")[UNREAD].startswith(f"{size:,} bytes")


def test_a_recording_with_more_behind_it_fails(tmp_path):
    copy = shutil.copytree(DATA.parents[1] / "sample_dumps/recording/golden", tmp_path / "copy")
    with (copy / "step0/rank0.h5").open("ab") as stream:
        np.save(stream, VALUES)
    (row,) = compare(copy, jobs=0).filter("failing")
    assert "288 bytes at its end" in row.note


def test_a_second_array_in_the_file_of_one_tensor_fails(tmp_path):
    run = write_msprobe(tmp_path, {"Torch.abs.0.forward": forward(output=tensor(VALUES, data_name="x.npy"))})
    (folder := run / "step0/rank0/dump_tensor_data").mkdir()
    (folder / "x.npy").write_bytes(2 * npy_bytes(VALUES))
    (row,) = compare(run, jobs=0).filter("failing")
    assert "holds 2 entries" in row.note


def write_attributes(path, **attributes):
    with h5py.File(path, "w") as file:
        file["layer/w"], file["axis"] = VALUES, VALUES
        file["axis"].make_scale()
        file["layer/w"].dims[0].attach_scale(file["axis"])
        file["layer/w"].attrs.update(attributes)
    return path


def test_hdf5_attributes_are_rows_if_arrays_and_otherwise_settings(tmp_path):
    golden = write_attributes(tmp_path / "a.h5", scales=[1.0, 2.0], date="Monday", seed=1, tags=["a", "b"])
    test = write_attributes(tmp_path / "b.h5", scales=[1.0, 3.0], date="Friday", seed=2, tags=["a", "b"])
    comparison = compare(golden, test, jobs=0)
    assert failing(comparison) == {"layer/w@scales": "differs"}
    changed = {"layer/w@date": ["Monday", "Friday"], "layer/w@seed": ["1", "2"]}
    assert comparison.as_dict()["changed_settings"] == changed


def test_an_attribute_needs_no_partner(tmp_path):
    np.savez(tmp_path / "b.npz", **{"layer/w": VALUES, "axis": VALUES})
    comparison = compare(write_attributes(tmp_path / "a.h5", scales=[1.0, 2.0]), tmp_path / "b.npz", jobs=0)
    assert comparison.passed and by_name(comparison)["layer/w@scales"].verdict == "only_golden"


def test_the_metadata_of_a_safetensors_file_is_settings(tmp_path):
    for name, metadata in (("a", {"format": "pt", "rope": "1e4"}), ("b", {"rope": "5e5"})):
        with (tmp_path / name).open("wb") as stream:
            write_safetensors(stream, {"w": VALUES}, metadata)
    assert compare(tmp_path / "a", tmp_path / "b", jobs=0).as_dict()["changed_settings"] == {
        "@rope": ["1e4", "5e5"]
    }
