import os

import pytest

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import check_relative, entries, is_folder, open_binary


def test_a_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DumpError, match="not a regular file"):
        open_binary(tmp_path / "pipe")


@pytest.mark.parametrize("name", ["/w.npy", "../w.npy", "a/../../w.npy", "w\0.npy"])
def test_names_that_leave_the_folder_are_refused(name):
    with pytest.raises(DumpError, match="outside the dump"):
        check_relative(name)


@pytest.mark.parametrize("name", ["w.npy", "a/w.npy", "w..npy"])
def test_names_within_the_folder_pass(name):
    assert check_relative(name) == name


def test_entries_come_in_natural_order_without_litter(tmp_path):
    for name in ("layer10", "layer2", "3", ".DS_Store", "._layer2", "__MACOSX"):
        (tmp_path / name).touch()
    assert [entry.name for entry in entries(tmp_path)] == ["3", "layer2", "layer10"]


def test_a_symlink_loop_is_no_folder(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    assert [is_folder(entry) for entry in entries(tmp_path)] == [True, False]
