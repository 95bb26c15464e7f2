import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from probe_tui import open_run
from probe_tui.parsers.containers import crc32c, read_members, tf_checkpoint
from probe_tui.parsers.containers.assembled import AssembledArray, Piece
from probe_tui.parsers.containers.members import OpenFile
from probe_tui.parsers.containers.tf_index import read_table
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import MemoryArray

DATA = Path(__file__).parents[2] / "data" / "tf_checkpoint"
SMALL_INDEX = Path(__file__).parents[3] / "sample_dumps/recsdk/golden/02dump_model/model-1.index"
EXPECTED = json.loads((DATA / "golden_values.json").read_text(encoding="utf-8"))


@pytest.fixture
def index(tmp_path):
    return shutil.copytree(DATA / "golden", tmp_path / "run") / "model-7.index"


def arrays(path):
    return {member.key: member.array for member in read_members(path, path.parent)}


def scan(array):
    return [value for chunk in array.chunks(7) for value in chunk.tolist()]


def scan_all(path):
    """What can be read. Any error but a plain one fails the test."""
    found = {}
    with suppress(DumpError):
        for name, array in arrays(path).items():
            with suppress(DumpError):
                if array is not None and not name.startswith("filler"):
                    found[name] = repr(scan(array))
    return found


def records(path):
    return [record for source in open_run(path).sources for block in source.read() for record in block.slots]


def test_values_equal_what_tensorflow_reads(index):
    found = arrays(index)
    assert len(found) == 1120
    for name, expected in EXPECTED.items():
        array = found[name]
        assert list(array.shape) == expected["shape"]
        if expected["dtype"] == "string":
            assert [value.decode() for value in scan(array)] == expected["values"]
        else:
            wanted = np.array(
                [float(v) if isinstance(v, str) else v for v in expected["values"]], array.dtype
            )
            assert array.dtype.name == expected["dtype"]
            assert array.load().tobytes() == np.array(scan(array), array.dtype).tobytes() == wanted.tobytes()


def test_a_window_crosses_slices(index):
    for name, window in (("by_rows", np.s_[60:140, 1:2]), ("by_columns", np.s_[1:3, 1:5])):
        array = arrays(index)[f"part/{name}"]
        assert np.array_equal(array.window(window), array.load()[window])


@pytest.mark.parametrize("second", [(1,), (3,)])
def test_slices_that_overlap_or_stick_out_are_refused(second):
    pair = MemoryArray(np.zeros(2))
    with pytest.raises(DumpError, match="do not make up"):
        AssembledArray((4,), [Piece((0,), pair), Piece(second, pair)])


@pytest.mark.parametrize("name", ["model-7", "model-7.index", "model-7.data-00001-of-00002"])
def test_any_of_its_names_opens_a_checkpoint(index, name):
    assert {record.name for record in records(index.with_name(name))} >= EXPECTED.keys()


def test_a_folder_lists_it_once_and_leaves_other_indexes_out(index):
    index.with_suffix(".meta").write_bytes(b"graph")
    index.with_name("vectors.index").write_bytes(b"IxF2")
    (block,) = open_run(index.parent).sources[0].read()
    assert len(block.slots) == 1120
    assert all(record.name.startswith("model-7/") and not record.problem for record in block.slots)
    assert block.notices == ["vectors.index: not recognised as array data, left out"]


def test_a_cut_or_missing_index_is_a_problem(index):
    np.save(index.with_name("w.npy"), [1])
    index.write_bytes(index.read_bytes()[:-1])
    assert "cut short" in records(index.parent)[0].problem
    index.unlink()
    assert "missing" in records(index.parent)[0].problem


def test_a_missing_shard_costs_only_its_variables(index):
    whole = scan_all(index)
    index.with_name("model-7.data-00001-of-00002").unlink()
    assert set() < scan_all(index).items() < whole.items()


def test_checksums_catch_a_flipped_bit_in_every_kind_of_variable(index):
    whole = arrays(index)
    for name in ("dense/kernel_f32", "text/vocab", "part/by_rows", "part/by_columns"):
        extent = (whole[name].pieces[-1].array if "part" in name else whole[name]).extent
        content = bytearray(Path(extent.path).read_bytes())
        content[extent.start + extent.size - 1] ^= 1
        Path(extent.path).write_bytes(content)
        with pytest.raises(DumpError, match="wrong checksum"):
            scan(whole[name])


def test_fuzzed_index_never_gives_wrong_values(tmp_path):
    for file in SMALL_INDEX.parent.glob("model-1.[id]*"):
        shutil.copy(file, tmp_path)
    path, content, chance = tmp_path / SMALL_INDEX.name, SMALL_INDEX.read_bytes(), random.Random(0)
    whole = scan_all(path)
    for trial in range(300):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged if trial % 5 else content[: chance.randrange(len(content))])
        assert scan_all(path) in (whole, {})


def test_fuzzed_blocks_behind_a_right_checksum_raise_only_plain_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(crc32c, "check", lambda *_: None)
    for file in SMALL_INDEX.parent.glob("model-1.[id]*"):
        shutil.copy(file, tmp_path)
    path, chance = tmp_path / SMALL_INDEX.name, random.Random(0)
    for _ in range(300):
        damaged = bytearray(SMALL_INDEX.read_bytes())
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        path.write_bytes(damaged)
        scan_all(path)


def test_fuzzed_entries_raise_only_plain_errors(index, monkeypatch):
    with index.open("rb") as stream:
        table, _ = read_table(OpenFile(str(index), "", stream.fileno(), index.stat().st_size, b"", 0, {}))
    table = {key: value for key, value in table.items() if b"part/" in key or b"text/" in key or not key}
    chance = random.Random(0)
    for _ in range(300):
        key = chance.choice(list(table))
        at = chance.randrange(len(table[key]))
        noise = chance.choice([chance.randbytes(1), b"\xff" * 8 + b"\x7f", b"\0", b""])
        damaged = table | {key: table[key][:at] + noise + table[key][at + 1 :]}
        monkeypatch.setattr(
            tf_checkpoint, "read_table", lambda _, damaged=damaged: (damaged, index.stat().st_size)
        )
        scan_all(index)
