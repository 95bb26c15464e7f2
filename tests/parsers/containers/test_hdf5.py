import subprocess
import sys
from contextlib import contextmanager

import h5py
import ml_dtypes
import numpy as np
import pytest

from probe_tui.parsers.containers import hdf5, linked_files, read_members
from probe_tui.parsers.errors import DumpError


@pytest.fixture
def dump(tmp_path):
    """A dump's folder, with files outside it that must not be read."""
    with h5py.File(tmp_path / "outside.h5", "w") as file:
        file["w"] = [9]
    (tmp_path / "outside.raw").write_bytes(b"\x09")
    (tmp_path / "dump").mkdir()
    return tmp_path / "dump"


def contents(dump):
    return {m.key: m.problem or m.array.load().tolist() for m in read_members(dump / "a.h5", dump)}


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}])
@pytest.mark.parametrize("preamble", [0, 512, 4096])
def test_element_types(dump, options, preamble):
    arrays = {
        "big": np.array([1, 2], ">i4"),
        "bool": np.array([True, False]),
        "bf16": np.array([1.5, -2], ml_dtypes.bfloat16).view("V2"),
        "fixed": np.array([b"ab", b"c"]),
        "text": np.array(["权重", ""], h5py.string_dtype()),
        "table": np.array([(1, [2, 3])], [("id", "i8"), ("m", ">f4", (2,))]),
    }
    with h5py.File(dump / "a.h5", "w", userblock_size=preamble) as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options)
        file.create_dataset("unwritten", (2,), "f4", fillvalue=3, **options)
        file["scalar"], file["title"], file["null"], file[b"\xff"] = 2.5, "run", h5py.Empty("f4"), 1
    assert contents(dump) == {
        "big": [1, 2],
        "bool": [True, False],
        "bf16": [1.5, -2],
        "fixed": [b"ab", b"c"],
        "text": ["权重".encode(), b""],
        "table/id": [1],
        "table/m": [[2, 3]],
        "unwritten": [3, 3],
        "scalar": 2.5,
        "title": b"run",
        "null": [],
        "\\xff": 1,
    }


def test_links(dump):
    with h5py.File(dump / "b.h5", "w") as file:
        file.create_dataset("group/v", data=[2], compression="gzip")
        file["group/back"] = h5py.ExternalLink("a.h5", "/")
    with h5py.File(dump / "a.h5", "w") as file:
        file["layer/w"] = [1]
        file["layer/hard"], file["layer/up"] = file["layer/w"], file["/"]
        file["layer/soft"], file["layer/cycle"] = h5py.SoftLink("w"), h5py.SoftLink("/layer")
        file["external"] = h5py.ExternalLink("b.h5", "/group")
        file["moved"] = h5py.ExternalLink(str(dump / "gone" / "b.h5"), "/group/v")
        file["dangling"], file["loop"] = h5py.SoftLink("/nowhere"), h5py.SoftLink("/loop")
        file["lost"] = h5py.ExternalLink("c.h5", "/")
    assert contents(dump) == {
        "layer/w": [1],
        "layer/hard": [1],
        "layer/soft": [1],
        "external/v": [2],
        "moved": [2],
        "dangling": "a link to /nowhere, which does not exist",
        "loop": "a loop of links",
        "lost": "a link to the file c.h5, which does not exist",
    }
    assert linked_files(dump / "a.h5", dump) == {(dump / "b.h5").resolve()}


def test_nothing_outside_the_dump_is_read(dump):
    (dump / "alias.h5").symlink_to("../outside.h5")
    layout = h5py.VirtualLayout((1,), "i8")
    layout[:] = h5py.VirtualSource(str(dump.parent / "outside.h5"), "w", (1,))
    with h5py.File(dump / "a.h5", "w") as file:
        file["relative"] = h5py.ExternalLink("../outside.h5", "/")
        file["absolute"] = h5py.ExternalLink(str(dump.parent / "outside.h5"), "/w")
        file["symlink"] = h5py.ExternalLink("alias.h5", "/w")
        file["through"] = h5py.SoftLink("/relative/w")
        file.create_dataset("storage", (1,), "u1", external=[("../outside.raw", 0, 1)])
        file.create_virtual_dataset("virtual", layout)
    found = contents(dump)
    assert "virtual dataset" in found.pop("virtual")
    assert ["outside the dump" in problem for problem in found.values()] == [True] * 5


def test_external_storage_is_found_beside_the_file(dump):
    (dump / "w.raw").write_bytes(b"\1\2\3")
    with h5py.File(dump / "a.h5", "w") as file:
        file.create_dataset("w", (2,), "u1", external=[("w.raw", 1, h5py.h5f.UNLIMITED)])
    assert contents(dump) == {"w": [2, 3]}


def test_what_cannot_be_read_costs_one_member(dump, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with h5py.File(dump / "a.h5", "w") as file:
        file.create_dataset("huge", (1 << 50,), "f4", chunks=(16,))
        file.create_dataset("ragged", (1,), h5py.vlen_dtype("i4"))
        file.create_dataset("plugin", (4,), "f4", compression=400, allow_unknown_filter=True)
        file["w"] = [1]
    found = contents(dump)
    assert "expands" in found["huge"]
    assert "ragged" in found["ragged"]
    assert "probe-tui[hdf5]" in found["plugin"]
    assert found["w"] == [1]


def test_groups_that_multiply_are_refused(dump, monkeypatch):
    monkeypatch.setattr(hdf5, "MAX_HDF5_REVISITS", 100)
    with h5py.File(dump / "a.h5", "w") as file:
        group = file
        for _ in range(40):
            group["b"] = inner = group.create_group("a")
            group = inner
    with pytest.raises(DumpError, match="linked again"):
        contents(dump)


WRITER = """
import sys, h5py
file = h5py.File(sys.argv[1], "w", libver="earliest" if sys.argv[2] == "earliest" else "latest")
file.create_dataset("w", data=[1, 2], chunks=(1,))
if sys.argv[2] == "swmr":
    file.swmr_mode = True
file.flush()
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def being_written(dump, mode):
    command = [sys.executable, "-c", WRITER, dump / "a.h5", mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        before = (dump / "a.h5").read_bytes()
        yield
        assert (dump / "a.h5").read_bytes() == before


@pytest.mark.parametrize("mode", ["earliest", "swmr"])
def test_a_file_that_another_process_is_writing(dump, mode):
    with being_written(dump, mode):
        assert contents(dump) == {"w": [1, 2]}


def test_the_newest_format_admits_no_reader_beside_a_plain_writer(dump):
    with being_written(dump, "latest"), pytest.raises(DumpError, match="open for writing"):
        contents(dump)


def test_a_file_that_this_process_has_open(dump):
    with h5py.File(dump / "a.h5", "w") as file:
        file["w"] = [1]
        assert contents(dump) == {"w": [1]}


def test_heavy_libraries_are_not_imported_in_advance():
    code = "import sys, probe_tui.parsers.layouts.plain; assert not {'h5py', 'ml_dtypes'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
