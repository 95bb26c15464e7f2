"""Files are opened ahead where opening is slow, and that changes nothing else."""

import os
import resource
import shutil
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from builders import write_arrays
from damage import SAMPLES

from probe_tui import compare
from probe_tui.core.engine import pending
from probe_tui.parsers.containers import descriptors, map_with_files_open, openers
from probe_tui.parsers.containers.descriptors import Descriptor
from probe_tui.parsers.errors import MachineError
from probe_tui.parsers.files import open_descriptor


class Storage:
    """Notes who opens what."""

    def __init__(self):
        self.ahead, self.directly = Counter(), Counter()

    def open(self, path):
        time.sleep(1e-4)
        (self.ahead if threading.current_thread().name == "opener" else self.directly)[path] += 1
        return open_descriptor(path)


@pytest.fixture
def storage(monkeypatch):
    """On which every open counts as slow."""
    storage = Storage()
    monkeypatch.setattr(descriptors, "_pace", descriptors._Pace())
    monkeypatch.setattr(descriptors, "_SLOW_SECONDS", 0)
    for module in (descriptors, openers):
        monkeypatch.setattr(module, "open_descriptor", storage.open)
    return storage


@pytest.fixture
def paths(tmp_path):
    for number in range(200):
        (tmp_path / str(number)).write_text(str(number))
    return [str(tmp_path / str(number)) for number in range(200)]


def number_in(path):
    with Descriptor(path) as descriptor:
        return int(os.pread(descriptor, 9, 0))


def read_all(paths, work=number_in):
    return map_with_files_open(work, paths, lambda path: [path])


def open_count():
    return len(list(Path("/dev/fd").iterdir()))


def test_each_file_is_opened_once_and_nearly_all_ahead(storage, paths):
    assert read_all(paths, lambda path: number_in(path) + number_in(path)) == list(range(0, 400, 2))
    assert storage.ahead + storage.directly == Counter(paths)
    assert list(storage.directly) == paths[: descriptors._FILES_PER_BATCH]


def test_opens_wait_at_the_same_time(storage, paths, monkeypatch):
    together = threading.Barrier(20, timeout=60)

    def waiting_open(path):
        if path in paths[30:50]:
            together.wait()
        return storage.open(path)

    monkeypatch.setattr(openers, "open_descriptor", waiting_open)
    assert read_all(paths) == list(range(200))
    assert not together.broken


def test_fast_storage_gets_no_thread(storage, paths, monkeypatch):
    monkeypatch.setattr(descriptors, "_SLOW_SECONDS", float("inf"))
    assert read_all(paths) == list(range(200))
    assert not storage.ahead


def test_threads_are_given_up_once_the_storage_is_fast(storage, paths, monkeypatch):
    read_all(paths)
    monkeypatch.setattr(descriptors, "_SLOW_SECONDS", float("inf"))
    monkeypatch.setattr(openers, "MOST_AHEAD", 64)
    storage.ahead.clear()
    read_all(paths)
    assert len(storage.ahead) <= 64


@pytest.mark.parametrize("spare", [2, 20, 60])
def test_a_low_limit_of_descriptors_is_kept(storage, paths, spare):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_count() + spare, limits[1]))
    try:
        assert read_all(paths, lambda path: int(Path(path).read_text())) == list(range(200))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_shortage_in_opening_ahead_is_left_to_the_reader(storage, paths, monkeypatch):
    def refuse(_):
        raise MachineError("too many open files")

    monkeypatch.setattr(openers, "open_descriptor", refuse)
    assert read_all(paths) == list(range(200))


def test_a_refused_thread_only_costs_time(storage, paths, monkeypatch):
    start, allowed = threading.Thread.start, iter(range(3))

    def start_a_few(thread):
        if next(allowed, None) is None:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_a_few)
    assert read_all(paths) == read_all(paths) == list(range(200))


def test_an_error_leaves_nothing_open(storage, paths):
    Path(paths[50]).write_text("no number")
    before = open_count()
    with pytest.raises(ValueError, match="no number"):
        read_all(paths)
    assert open_count() <= before
    assert not openers._unclaimed


@pytest.mark.parametrize("cache", [False, True])
def test_pipes_devices_and_lost_files_are_rows_as_ever(storage, tmp_path, cache_home, monkeypatch, cache):
    monkeypatch.setattr(pending, "SETTLE_SECONDS", 0)
    golden, test = (
        write_arrays(tmp_path / side, {f"w{n}": np.arange(9.0) for n in range(30)}) for side in "ab"
    )
    for number in (20, 21, 22):
        (test / f"w{number}.npy").unlink()
    os.mkfifo(test / "w20.npy")
    (test / "w21.npy").symlink_to("/dev/zero")
    (test / "w22.npy").symlink_to("lost")
    failing = compare(golden, test, jobs=0, cache=cache).filter("failing")
    assert [(row.name, row.verdict, row.note.rpartition(": ")[2]) for row in failing] == [
        ("w20", "unreadable", "not a regular file"),
        ("w21", "unreadable", "not a regular file"),
        ("w22", "unreadable", "no such file or directory"),
    ]
    assert storage.ahead[str(golden / "w25.npy")] == 2  # for its header, and for its values


def test_the_tensor_files_of_msprobe_are_opened_ahead(storage, tmp_path):
    assert compare(
        SAMPLES["msprobe"], shutil.copytree(SAMPLES["msprobe"], tmp_path / "copy"), ranks=0, jobs=0
    ).passed
    assert set(storage.ahead.values()) == {1}
    assert len(storage.ahead) > len(storage.directly)
