"""One flipped bit in a string heap makes libhdf5 loop for ever."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from builders import by_name

from probe_tui import ProbeError, compare
from probe_tui.parsers.containers import hdf5_heap

WORDS = np.array(["a", "bb", "ccc"], h5py.string_dtype())


def write_pair(folder, fill):
    for side in ("golden", "test"):
        with h5py.File(folder / f"{side}.h5", "w") as file:
            fill(file)
            file["w"] = [1.0, 2.0]
    content = bytearray((folder / "test.h5").read_bytes())
    content[content.index(b"GCOL") + 72] ^= 1 << 3
    (folder / "test.h5").write_bytes(content)
    return folder / "golden.h5", folder / "test.h5"


@pytest.fixture
def impatient(monkeypatch):
    hdf5_heap._close_worker()
    monkeypatch.setattr(hdf5_heap, "STALL_SECONDS", 0.5)
    yield
    hdf5_heap._close_worker()


def test_the_command_gives_an_unreadable_row(tmp_path):
    runs = write_pair(tmp_path, lambda file: file.update(words=WORDS))
    command = [sys.executable, "-m", "probe_tui", *runs, "--json"]
    done = subprocess.run(command, capture_output=True, timeout=300, check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, report["counts"]["unreadable"], report["counts"]["identical"]) == (1, 1, 1)
    assert "test.h5: damaged HDF5 data" in report["summary"] and "without progress" in report["summary"]


def test_nothing_hangs_in_this_process_either(tmp_path, impatient):
    runs = write_pair(tmp_path, lambda file: file.update(words=WORDS, more=WORDS[:0], again=WORDS[:1]))
    rows = by_name(compare(*runs, jobs=0))
    assert [rows[name].verdict for name in ("words", "again", "w")] == [
        "unreadable",
        "unreadable",
        "identical",
    ]
    with pytest.raises(ProbeError, match="without progress"):
        rows["words"].load()


def test_in_an_attribute_it_costs_one_row(tmp_path, impatient):
    rows = by_name(compare(*write_pair(tmp_path, lambda file: file.attrs.update(words=WORDS)), jobs=0))
    assert (rows["@words"].verdict, rows["w"].verdict) == ("unreadable", "identical")
