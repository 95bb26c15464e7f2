"""Dumps that hold less than their index seems to promise."""

import json
import random

import numpy as np
import pytest

from probe_tui import compare, open_run

CALLS = [f"Functional.relu.{number}.forward" for number in range(4)]
BARE = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2]}


def write(root, task, data, worker="rank0"):
    folder = root / "step0" / worker
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dump.json").write_text(json.dumps({"task": task, "level": "L1", "data": data}))
    return root


def tensor_dump(root, saved=CALLS, md5="0a0a0a0a", scale=1.0, change=None):
    folder = root / "step0/rank0/dump_tensor_data"
    folder.mkdir(parents=True)

    def tensor(call, slot):
        if call in saved:
            np.save(folder / f"{call}.{slot}.npy", np.array([0, scale], "f4"))
        figures = {"Min": 0.0, "Max": scale, "Mean": scale / 2, "Norm": scale}
        return BARE | figures | {"data_name": f"{call}.{slot}.npy"} | ({"md5": md5} if md5 else {})

    data = {c: {"input_args": [tensor(c, "input.0")], "output": [tensor(c, "output.0")]} for c in CALLS}
    data[CALLS[0]]["input_args"][0] |= change or {}
    return write(root, "tensor", data)


def remove(root, slot):
    (root / f"step0/rank0/dump_tensor_data/{slot}.npy").unlink()


def failing(*runs):
    return {row.name: row.verdict for row in compare(*runs, jobs=0, cache=False).rows if row.failing}


def nan_check(root, flags, output=BARE):
    entries = [{"input_args": [BARE], "output": [output], "is_nan": flag} for flag in flags]
    return write(root, "nan_check", dict(zip(CALLS, entries, strict=True)))


@pytest.mark.parametrize(
    ("output", "slot"), [(BARE, "output.0"), (BARE | {"dtype": "torch.int64"}, "output.0"), (None, "input.0")]
)
def test_a_raised_flag_fails_its_call(tmp_path, output, slot):
    golden, test = (
        nan_check(tmp_path / "a", [0] * 4, output),
        nan_check(tmp_path / "b", [0, None, 1, 0], output),
    )
    assert failing(test) == {f"{CALLS[2]}.{slot}": "nonfinite"}
    assert failing(golden, test) == failing(test)


def test_a_flag_that_was_not_read_vouches_for_nothing(tmp_path):
    rows = compare(nan_check(tmp_path, [0, None, 0, 0]), jobs=0, cache=False).rows
    assert [row.verdict for row in rows if "output" in row.name] == [
        "finite",
        "unchecked",
        "finite",
        "finite",
    ]


def test_the_folder_of_a_lone_graph_process_is_rank_0(tmp_path):
    write(tmp_path, "statistics", {}, "pid41")
    assert [(source.step, source.rank) for source in open_run(tmp_path).sources] == [(0, 0)]


@pytest.mark.parametrize("saved", [[], CALLS[-1:]])
def test_bench_path_leaves_statistics(tmp_path, saved):
    golden = tensor_dump(tmp_path / "a")
    assert failing(golden, tensor_dump(tmp_path / "b", saved, md5="0b0b0b0b")) == {}
    assert set(failing(golden, tensor_dump(tmp_path / "c", saved, scale=2.0)).values()) == {"differs"}


def test_a_file_that_is_lost_is_not_put_down_to_bench_path(tmp_path):
    golden, of_saved_call = tensor_dump(tmp_path / "a"), tensor_dump(tmp_path / "b", CALLS[-1:])
    remove(of_saved_call, f"{CALLS[-1]}.output.0")
    assert failing(golden, of_saved_call) == {f"{CALLS[-1]}.output.0": "unreadable"}
    assert list(failing(golden, tensor_dump(tmp_path / "c", CALLS[1:])).values()) == ["unreadable"] * 2
    assert list(failing(golden, tensor_dump(tmp_path / "d", [], md5="")).values()) == ["unreadable"] * 8


@pytest.mark.parametrize(("dtype", "verdict"), [("float32", "unchecked"), ("float8_e4m3fn", "unreadable")])
def test_a_tiled_weight_has_neither_statistics_nor_a_file(tmp_path, dtype, verdict):
    change = dict.fromkeys(("Min", "Max", "Mean", "Norm")) | {"dtype": f"torch.{dtype}"}
    test = tensor_dump(tmp_path / "b", md5="", change=change)
    remove(test, f"{CALLS[0]}.input.0")
    rows = compare(tensor_dump(tmp_path / "a", md5=""), test, jobs=0, cache=False).rows
    assert [row.verdict for row in rows] == [verdict] + ["identical"] * 7


def test_fuzzed_flags_and_entries_are_read(tmp_path):
    chance = random.Random(0)
    odd = [None, 0, 1, 1 << 70, -1, 0.5, "x", [], {}, [BARE], {"data_name": "\0", "md5": 1} | BARE]
    for _ in range(100):
        entries = [{key: chance.choice(odd) for key in ("input_args", "output", "is_nan")} for _ in CALLS]
        data = dict(zip(CALLS, [*entries[1:], chance.choice(odd)], strict=True))
        (source,) = open_run(write(tmp_path, chance.choice(["nan_check", "tensor"]), data)).sources
        assert [len(block.calls) for block in source.read()] == [len(CALLS)]
