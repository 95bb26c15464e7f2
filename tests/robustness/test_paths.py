"""Folders as people have them, and paths as they give them."""

import os
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from damage import SAMPLES

ONE_PLACE = ("--step", 1, "--rank", 0)  # for speed
each_sample = pytest.mark.parametrize("sample", SAMPLES)


def headline(result):
    return result.output.splitlines()[0]


@each_sample
def test_a_renamed_littered_read_only_dump_is_the_same_by_any_path(command, copy_of, tmp_path, sample):
    clean = headline(command(SAMPLES[sample], copy_of(sample), *ONE_PLACE))
    copy = copy_of(sample, "unpacked/run [b] 模型")
    for path in list(copy.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
    for folder in [copy.parent, copy, *filter(Path.is_dir, copy.rglob("*"))]:
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
        (folder / "notes.txt").write_text("lr was halved")
        folder.chmod(0o555)
    (tmp_path / "latest").symlink_to(copy)
    before = sorted(copy.rglob("*"))
    for path in (f"{copy}/", copy.parent, tmp_path / "latest"):
        result = command(SAMPLES[sample], path, *ONE_PLACE)
        assert (result.exit_code, headline(result)) == (0, clean)
    assert sorted(copy.rglob("*")) == before


@each_sample
def test_a_path_need_not_be_utf8(command, copy_of, tmp_path, sample):
    try:
        copy = copy_of(sample, os.fsdecode(b"run\xff"))
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    result = command(SAMPLES[sample], copy, *ONE_PLACE, "--report", "--export", tmp_path / "rows.csv")
    assert result.exit_code == 0
    assert "run\ufffd" in result.output


@each_sample
def test_a_folder_of_two_dumps_is_not_taken_for_one(command, copy_of, tmp_path, sample):
    copy_of(sample, "a")
    copy_of(sample, "b")
    result = command(tmp_path)
    if sample in ("paddle", "rtp_llm"):
        assert result.exit_code == 2
        assert "Give one of the dumps inside it: a, b" in result.output
    else:
        assert "left-out data" in headline(result)
        assert "give that dump's own folder" in result.output


def test_the_folder_of_tensors_stands_for_its_rank(command, sample_pair):
    ranks = [run / "step0/rank1" for run in sample_pair]
    assert headline(command(*(rank / "dump_tensor_data" for rank in ranks))) == headline(command(*ranks))


@pytest.mark.parametrize(
    ("sample", "part"), [("msprobe", "step0/rank0/stack.json"), ("recsdk", "02dump_model/sparse-model-1")]
)
def test_a_path_too_deep_names_the_dump(command, sample, part):
    path = SAMPLES[sample].resolve() / part
    assert command(path).output.endswith(f"Give the dump that it lies in: {path.parent}\n")


@pytest.mark.parametrize(("golden", "test"), list(combinations(SAMPLES, 2)))
def test_two_formats_are_named(command, golden, test):
    result = command(SAMPLES[golden], SAMPLES[test], *ONE_PLACE)
    assert result.exit_code == 1
    assert f"golden is {golden}, and the test {test}" in headline(result)


def test_the_same_path_twice_is_in_the_headline(command, tmp_path):
    (tmp_path / "latest").symlink_to(SAMPLES["paddle"])
    assert "; both are the same path" in headline(command(SAMPLES["paddle"], tmp_path / "latest"))


@each_sample
def test_what_lies_beside_a_dump_is_mentioned(command, copy_of, sample):
    copy = copy_of(sample)
    np.save(copy / "extra.npy", [1.0])
    left_out = "engine.log" if sample == "rtp_llm" else "extra.npy"
    assert f"  - {left_out}: " in command(copy, "--rank", 0).output


def test_a_tensor_linked_from_outside_is_read_and_mentioned(command, copy_of, tmp_path):
    copy = copy_of("msprobe")
    outer, inner = sorted((copy / "step0/rank0/dump_tensor_data").iterdir())[:2]
    outer.symlink_to(shutil.move(outer, tmp_path / "object"))
    inner.symlink_to(shutil.move(inner, copy / "object"))
    result = command(SAMPLES["msprobe"], copy)
    assert result.exit_code == 0
    assert f"{outer.name}: linked from outside the dump" in result.output
