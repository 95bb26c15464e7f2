import os
import pickle
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.plain import find_run

DATA = Path(__file__).parents[1] / "data" / "containers"


def write(root, *names):
    """An .npz holds the keys a and b; any other file holds one array."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("wb") as stream:
            if name.endswith(".npz"):
                np.savez(stream, a=[1], b=[2])
            else:
                np.save(stream, np.zeros((2, 3), "f4"))


def records(path):
    return [record for source in find_run(path).sources for block in source.read() for record in block.slots]


def names(path):
    return [record.name for record in records(path)]


@pytest.mark.parametrize(
    ("file", "step", "rank", "name"),
    [
        ("w.npy", None, None, "w"),
        ("step3/rank0/layer/fc.weight.npy", 3, 0, "layer/fc.weight"),
        ("acts/Rank-2/step_03/w.NPY", 3, 2, "acts/w"),
        ("step-3_rank1/w.npy", 3, 1, "w"),
        ("grads_step3_rank0.npz", 3, 0, "grads/a"),
        ("step3.grads.npz", 3, None, "grads/a"),
        ("step3.npz", 3, None, "a"),
        ("loss/step3.npy", 3, None, "loss"),
        ("step3.npy", 3, None, "array"),
        ("step3/w_step3.npy", 3, None, "w"),
        ("step3/w_step4.npy", 3, None, "w_step4"),
        ("timestep3/rank2x.npy", None, None, "timestep3/rank2x"),
        ("w[rank0] 权重.npy", None, None, "w[rank0] 权重"),
        ("model.bin", None, None, "model"),
        ("fc.weight", None, None, "fc.weight"),
    ],
)
def test_what_a_path_says(tmp_path, file, step, rank, name):
    root = tmp_path / "step9"
    write(root, file)
    (source,) = find_run(root).sources
    (block,) = pickle.loads(pickle.dumps(source)).read()
    assert (source.step, source.rank) == (block.step, block.rank) == (step, rank)
    assert (block.slots[0].name, block.slots[0].source, block.is_trace) == (name, file, False)
    assert list(source.files()) == [root / file]


def test_listing_groups_by_step_and_rank_and_opens_no_file(tmp_path):
    write(tmp_path, "step10/rank0/a.npy", "step2/rank1/a.npy", "step2/rank1/b.npy", "init.npy", "step2/x.npy")
    with patch.object(Path, "open", side_effect=AssertionError):
        run = find_run(tmp_path)
    assert run.format == "plain"
    assert [(source.step, source.rank, source.label) for source in run.sources] == [
        (None, None, "init.npy"),
        (2, None, "step2/x.npy"),
        (2, 1, "step2/rank1"),
        (10, 0, "step10/rank0/a.npy"),
    ]


def test_a_single_file_is_named_by_its_keys(tmp_path):
    write(tmp_path, "w_step3.npy", "step4.npz")
    (record,) = records(tmp_path / "w_step3.npy")
    assert (record.name, record.key, record.category) == ("w_step3", "", "tensors")
    assert (record.shape, record.dtype) == ((2, 3), "float32")
    assert names(tmp_path / "step4.npz") == ["a", "b"]
    assert find_run(tmp_path / "step4.npz").sources[0].step is None
    assert {record.name: record.scalar for record in records(DATA / "checkpoint.pt")}["epoch"] == 3


def test_files_with_one_name_are_all_kept(tmp_path):
    write(tmp_path, "step1/w.npy", "step1/w.npz", "step_1/w.npy", "w_step1.npy")
    shutil.copy(DATA / "bfloat16.pt", tmp_path / "step1" / "w.pt")
    assert names(tmp_path) == ["w", "w/a", "w/b", "w.pt", "w.npy", "w.npy#2"]


@pytest.mark.parametrize(
    ("file", "key", "single_key"), [("w.npy", None, ""), ("w.npz", "w/", "/"), ("w.h5", "w/", "/")]
)
def test_a_damaged_file_is_one_record(tmp_path, file, key, single_key):
    write(tmp_path, "z.npy")
    (tmp_path / file).write_bytes(b"not what it claims to be")
    damaged, whole = records(tmp_path)
    (single,) = records(tmp_path / file)
    assert (damaged.name, damaged.key, single.name, single.key) == ("w", key, "w", single_key)
    assert damaged.problem == single.problem != ""
    assert whole.array is not None


def test_litter_is_skipped_and_unknown_data_is_mentioned(tmp_path):
    for name in (".DS_Store", "._w.npy", "notes.txt", "README", "raw.bin"):
        (tmp_path / name).write_text("something else")
    assert find_run(tmp_path) is None
    assert find_run(tmp_path / "notes.txt") is None
    write(tmp_path, "w.npy")
    np.savez(tmp_path / "void.npz")
    (block,) = find_run(tmp_path).sources[0].read()
    assert [record.name for record in block.slots] == ["w"]
    assert block.notices == ["void.npz: holds no arrays", "raw.bin: not recognised as array data, left out"]


def test_links_and_pipes_are_survived_and_reported(tmp_path):
    write(tmp_path, "real/w.npy")
    (tmp_path / "alias").symlink_to("real")
    (tmp_path / "real" / "up").symlink_to("..")
    (tmp_path / "loop.npy").symlink_to("loop.npy")
    (tmp_path / "step1").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.npy")
    assert {record.name: record.problem for record in records(tmp_path)} == {
        "alias/w": "",
        "loop": "too many levels of symbolic links",
        "pipe": "not a regular file",
        "real/w": "",
    }
    assert [notice.split(":")[0] for notice in find_run(tmp_path).notices] == ["alias/up", "real/up", "step1"]


def test_a_folder_that_cannot_be_listed_stands_for_all_under_it(tmp_path):
    write(tmp_path, "step0/w.npy", "step0/closed/w.npy", "step1/w.npy")
    scandir = os.scandir

    def refusing(folder):  # permissions would not stop root
        if Path(folder).name in ("closed", "step1"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    with patch("os.scandir", refusing):
        found = [(record.name, record.key, record.problem) for record in records(tmp_path)]
        (tmp_path / "step0" / "w.npy").unlink()
        with pytest.raises(DumpError, match="step0/closed cannot be listed"):
            find_run(tmp_path)
    assert found == [
        ("closed", "closed/", "permission denied"),
        ("w", None, ""),
        ("step1", "/", "permission denied"),
    ]
