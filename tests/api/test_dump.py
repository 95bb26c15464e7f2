"""`dump`, and the reading of what it wrote."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import probe_tui
from probe_tui import ProbeError, dump
from probe_tui.recording import dumping

compare = partial(probe_tui.compare, jobs=0)
X = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)
VERSION_1 = Path(__file__).parents[1] / "data" / "dump" / "version1"
INDEX = "probe-dump.jsonl"


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    def start(rank=0, count=1):
        monkeypatch.setattr(dumping, "_folders", {})
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(count))

    monkeypatch.delenv("PROBE_DUMP_DIR", raising=False)
    start()
    return start


def names(folder):
    return compare(folder).rows.column("name")


def test_the_first_call_that_differs_is_blamed_whatever_its_name(tmp_path):
    for run, factor in (("a", 1), ("b", 1.1)):
        x = dump("z", X, tmp_path / run)
        assert x is X
        x = dump("h", x + 1, tmp_path / run)
        x = dump("h", x * factor, tmp_path / run)
        dump("a", {"sum": x + x, "both": (x**3, 7)}, tmp_path / run)
    comparison = compare(tmp_path / "a", tmp_path / "b")
    assert comparison.rows.column("name") == ["z", "h", "h#2", "a/sum", "a/both/0", "a/both/1"]
    assert comparison.suspects[0].name == "h#2"


def test_it_pairs_with_plain_files_and_with_memory(tmp_path):
    arrays = {"x": X, "y": X + 1}
    (tmp_path / "plain").mkdir()
    np.savez(tmp_path / "all.npz", **arrays)
    for name, array in arrays.items():
        dump(name, array, tmp_path / "dump")
        np.save(tmp_path / "plain" / name, array)
    for other in (tmp_path / "plain", tmp_path / "all.npz", arrays):
        for pair in ((tmp_path / "dump", other), (other, tmp_path / "dump")):
            assert compare(*pair).rows.column("verdict") == ["identical"] * 2


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_come_back_and_numpy_opens_them(tmp_path, dtype):
    array = dump("x", X.astype(getattr(ml_dtypes, dtype)).T, tmp_path)
    loaded = compare(tmp_path, {"x": array}).rows[0].load()[0]
    assert loaded.dtype == array.dtype and np.array_equal(loaded, array)
    assert np.array_equal(np.load(tmp_path / "000001-x.npy").view(array.dtype), array)


def test_names_are_never_paths(tmp_path):
    given = ["../up", "/root", "rank3/step4", "a\nb", "注意", "x" * 999]
    for name in given:
        dump(name, X, tmp_path / "dump")
    assert names(tmp_path / "dump") == given
    assert len(list(tmp_path.rglob("*"))) == len(given) + 2


def test_mistakes_are_named_and_write_nothing(tmp_path):
    with pytest.raises(ProbeError, match="PROBE_DUMP_DIR"):
        dump("x", X)
    with pytest.raises(ProbeError, match="a name first"):
        dump(X, "x", tmp_path)
    with pytest.raises(ProbeError, match=r"x/bad: .*Python objects"):
        dump("x", {"good": X, "bad": np.array([{}])}, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_killed_process_has_replaced_the_earlier_dump_and_nothing_else(tmp_path):
    dump("old", X, tmp_path)
    np.save(tmp_path / "mine.npy", X)
    script = "import os, probe_tui; probe_tui.dump('new', [1.0, 2.0]); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PROBE_DUMP_DIR": str(tmp_path)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000001-new.npy", "mine.npy", INDEX]
    assert compare(tmp_path, {"new": [1.0, 2.0]}).passed
    with pytest.raises(ProbeError, match="another process"):
        dump("old", X, tmp_path)


def test_a_file_that_only_looks_like_ours_is_kept(tmp_path):
    np.save(tmp_path / "000001-x.npy", X)
    with pytest.raises(ProbeError, match="in the way"):
        dump("x", X + 1, tmp_path)
    assert np.array_equal(np.load(tmp_path / "000001-x.npy"), X)


def test_removing_the_folder_starts_afresh(tmp_path):
    dump("x", X, tmp_path / "dump")
    shutil.rmtree(tmp_path / "dump")
    dump("x", X, tmp_path / "dump")
    assert names(tmp_path / "dump") == ["x"]


def test_ranks_keep_apart_and_replace_a_run_with_other_ranks(tmp_path, new_process):
    for count, ranks in ((1, [None]), (3, [0, 1, 2]), (2, [0, 1]), (1, [None])):
        for rank in reversed(range(count)):
            new_process(rank, count)
            dump(f"of {count}", X, tmp_path)
        assert [(row.rank, row.name) for row in compare(tmp_path).rows] == [(r, f"of {count}") for r in ranks]


def test_shards_are_joined_against_one_process(tmp_path, new_process):
    dump("x", X, tmp_path / "one")
    for rank, shard in enumerate(np.split(X, 2, axis=1)):
        new_process(rank, 2)
        dump("x", shard, tmp_path / "two")
    assert compare(tmp_path / "one", tmp_path / "two").rows.column("verdict") == ["identical"]


def test_folders_may_name_steps_and_one_without_an_index_fails(tmp_path):
    for step in (0, 1):
        dump("x", X, tmp_path / f"step{step}")
    assert compare(tmp_path).rows.column("step") == [0, 1]
    (tmp_path / "step0" / INDEX).unlink()
    assert not compare(tmp_path, tmp_path).passed


def test_a_traced_value_is_written_when_it_exists(tmp_path, monkeypatch):
    class Tracer:
        pass

    staged = []
    debug = SimpleNamespace(callback=lambda write, traced, ordered: staged.append((write, traced)))
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(core=SimpleNamespace(Tracer=Tracer), debug=debug))
    dump("x", {"traced": Tracer(), "known": 3}, tmp_path)
    ((write, traced),) = staged
    write(dict.fromkeys(traced, X))
    assert compare(tmp_path, {"x": {"traced": X, "known": 3}}).counts["identical"] == 2


def test_version_1_stays_readable():
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    expected = {
        "hidden": values,
        "hidden#2": values.astype(ml_dtypes.bfloat16),
        "out": {"eps": 1e-5, "cache": object(), "codes": values.astype(ml_dtypes.float8_e4m3fn)},
    }
    verdicts = compare(VERSION_1, expected).rows.column("verdict")
    assert verdicts == ["identical", "identical", "identical", "unchecked", "identical"]


def test_no_cut_of_the_index_passes_even_against_itself(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "dump")
    whole = (folder / INDEX).read_bytes()
    line_ends = [at + 1 for at, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for length in (0, *line_ends, *(end + 9 for end in line_ends)):
        (folder / INDEX).write_bytes(whole[:length])
        assert compare(folder, folder).counts["unreadable"], length


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade probe-tui"),
        ('"000001-hidden.npy"', '"../000001-hidden.npy"', "no array file of this dump"),
        ('"float32"', '"bfloat16"', "the index lists bfloat16"),
        ('"value": 1e-05', '"value": null', "line 4 does not describe"),
    ],
)
def test_a_wrong_index_is_unreadable(tmp_path, old, new, message):
    folder = shutil.copytree(VERSION_1, tmp_path / "dump")
    (folder / INDEX).write_text((folder / INDEX).read_text().replace(old, new))
    comparison = compare(VERSION_1, folder)
    assert not comparison.passed and message in " ".join(comparison.report().split())


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_function_dumps_each_time_it_runs(tmp_path):
    torch = pytest.importorskip("torch")
    folder = str(tmp_path)
    compiled = torch.compile(lambda x: dump("x", 2 * x, folder) + 1, backend="eager")
    for x in (X, X + 1):
        assert np.array_equal(compiled(torch.tensor(x)), 2 * x + 1)
    assert compare(tmp_path, {"x": 2 * X, "x#2": 2 * (X + 1)}).counts["identical"] == 2
