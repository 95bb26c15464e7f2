"""Whole logs: passes, ranks, folders and damage."""

import csv
import gzip
import random
import tarfile
from pathlib import Path

import numpy as np
import pytest
from rounds import rounds

from probe_tui import ProbeError, compare, open_run

DATA = Path(__file__).parents[1] / "data" / "rtp_llm"
SAMPLE = Path(__file__).parents[2] / "sample_dumps" / "rtp_llm"


def log_text(dialect):
    if dialect == "printf":
        with tarfile.open(DATA / "printf_rank1_rope.tar.xz") as archive:
            return archive.extractfile("test/tp2.log").read().decode()
    return (DATA / "plain_tp1.log" if dialect == "plain" else SAMPLE / "test" / "engine.log").read_text()


def blocks_of(path, text=None):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(open_run(path).sources[0].read())


def contents(blocks):
    return [
        (b.step, b.rank, b.notices, r.name, r.shape, r.array.values.tolist(), r.array.sums.tolist())
        for b in blocks
        for r in b.slots
    ]


@pytest.mark.parametrize("case", ["plain_healthy", "plain_bias_twice"])
def test_differences_equal_those_of_log_analyze(case):
    result = compare(DATA / "plain_tp1.log", DATA / case / "tp2.log", jobs=0)
    upstream = list(csv.DictReader((DATA / case / "upstream.csv").read_text().splitlines()))
    assert len(result.rows) == len(upstream) + 1  # it loses the last tensor
    for row, expected in zip(result.rows, upstream, strict=False):
        assert row.name == expected["name"]
        assert row.max_abs == pytest.approx(float(expected["max_abs_diff"]), abs=1e-6)
    assert result.passed == (case == "plain_healthy")


def test_interleaved_ranks_give_a_trace_a_pass_and_rank():
    blocks = blocks_of(SAMPLE / "test")
    assert [(b.step, b.rank, len(b.calls)) for b in blocks] == [(s, r, 20) for s in (0, 1) for r in (0, 1)]
    assert len({tuple(call.key for call in block.calls) for block in blocks}) == 1
    assert (blocks[0].settings, blocks[0].first_rank_only) == ({"dialect": "buffer"}, False)
    record = blocks[0].slots[7]
    assert (record.name, record.line, len(record.array.sums)) == ("layer_0.ffn_out", 85, 5)
    assert blocks[0].slots[10].name == "layer_1.in residual"


def test_only_rank_0_prints_to_stdout(tmp_path):
    blocks = blocks_of(tmp_path / "log", log_text("printf"))
    assert [(b.step, b.rank, b.first_rank_only) for b in blocks] == [(0, 0, True), (1, 0, True)]


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("emb x x y", None),
        ("emb x y x y", "emb layer_0.x layer_0.y layer_1.x layer_1.y"),
        ("x layer_0_a x y x layer_1_a", None),
        (
            "x layer_0_a y x layer_1_a y out",
            "layer_0.x layer_0_a layer_0.y layer_1.x layer_1_a layer_1.y layer_1.out",
        ),
    ],
)
def test_layers_are_inferred_and_names_stay_unique(tmp_path, printed, expected):
    text = "".join(f"{name}[1 1 2]\nb_0 s_0 1 2\n" for name in printed.split())
    first, second = ([r.name for r in block.slots] for block in blocks_of(tmp_path / "log", 2 * text))
    assert first == second
    assert len(set(first)) == len(printed.split())
    assert expected is None or first == expected.split()


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


FORMS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "colour": prefixed("\x1b[32m"),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "stray bytes": lambda text: text.encode().replace(b"\n", b"\n\xff\xfe caf\xe9\n", 9),
    "long start": lambda text: "loading weights\n" * 5000 + text,
    "pasted": lambda text: text.replace(" = ", "\xa0= "),
    "torchrun": prefixed("[default0]:"),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "srun": prefixed(" 0: "),
    "ray": prefixed("(Worker pid=12) "),
    "compose": prefixed("engine-1  | 2025-07-01T10:00:00.1Z "),
}


@pytest.mark.parametrize("dialect", ["plain", "printf", "buffer"])
@pytest.mark.parametrize("form", FORMS)
def test_logs_as_people_have_them(tmp_path, dialect, form):
    text = log_text(dialect)
    assert contents(blocks_of(tmp_path / "b", FORMS[form](text))) == contents(blocks_of(tmp_path / "a", text))


def test_a_folder_with_a_log_a_rank(tmp_path):
    lines = log_text("buffer").splitlines(keepends=True)
    for name, rank in (("b.log", 0), ("a.log", 1)):
        (tmp_path / name).write_text("".join(line for line in lines if f"[RANK {rank}]" in line))
    (tmp_path / "notes.txt").write_text("tp 2\n")
    assert contents(blocks_of(tmp_path)) == contents(blocks_of(SAMPLE / "test"))
    assert "rank 0" in blocks_of(tmp_path / "a.log")[0].notices[0]


def test_ranks_come_from_file_names_and_an_empty_log_is_named(tmp_path):
    for rank, text in enumerate([log_text("plain"), log_text("plain"), ""]):
        (tmp_path / f"rank{rank}.log").write_text(text)
    assert {(block.rank, block.first_rank_only) for block in blocks_of(tmp_path)} == {(0, False), (1, False)}
    assert "rank2.log" in open_run(tmp_path).notices[0]


def test_two_runs_in_one_folder_are_refused_but_arrays_come_first(tmp_path):
    for name in ("tp1.log", "tp2.log"):
        (tmp_path / name).write_text(log_text("plain"))
    with pytest.raises(ProbeError, match=r"tp1\.log and tp2\.log"):
        open_run(tmp_path)
    (tmp_path / "step0").mkdir()
    np.save(tmp_path / "step0" / "x.npy", np.ones(2))
    assert open_run(tmp_path).format == "plain"


@pytest.mark.parametrize("dialect", ["plain", "printf", "buffer"])
def test_a_cut_last_line_is_located(tmp_path, dialect):
    text = log_text(dialect).rpartition(" -")[0] + " -0.1"
    (notice, *_) = blocks_of(tmp_path / "log", text)[0].notices
    assert notice.startswith(f"log:{len(text.splitlines())}: the last line is cut")


@pytest.mark.parametrize(("dialect", "line"), [("plain", 4), ("printf", 5), ("buffer", 5)])
def test_an_unreadable_row_is_located_and_the_others_are_kept(tmp_path, dialect, line):
    lines = log_text(dialect).splitlines(keepends=True)
    whole = blocks_of(tmp_path / "log", "".join(lines))[0].slots[0].array
    lines[line - 1] = lines[line - 1].replace("-1.6", "-1.x6", 1)
    block = blocks_of(tmp_path / "log", "".join(lines))[0]
    assert block.notices[0] == f"log: 1 unreadable tensor line left out (line {line})"
    assert 0 < len(block.slots[0].array.values) < len(whole.values)


def test_a_missing_newline_is_a_cut_unless_the_row_is_whole(tmp_path):
    assert not blocks_of(tmp_path / "log", log_text("plain").rstrip())[0].notices
    assert "cut short" in blocks_of(tmp_path / "log", log_text("buffer") + "[2025-07-")[0].notices[0]


def test_lost_lines_are_noticed(tmp_path):
    lines = log_text("plain").splitlines(keepends=True)
    assert "fewer values" in blocks_of(tmp_path / "log", "".join(lines[:-1]))[0].notices[0]
    assert "no readable row" in blocks_of(tmp_path / "log", "".join(lines[:-2]))[-1].slots[-1].problem
    del lines[12]  # a header
    assert "10 unreadable" in blocks_of(tmp_path / "log", "".join(lines))[0].notices[0]


@pytest.mark.parametrize("dialect", ["plain", "printf", "buffer"])
def test_fuzzed_logs_give_sound_arrays(tmp_path, dialect):
    rng = random.Random(7)
    lines = log_text(dialect).splitlines(keepends=True)
    splices = [
        *("", "\n", "9" * 17, "9" * 5000, "0", "-", "nan", "1e999", " ...... ", "[", "]", " h_1 ", "²"),
        *("\nBuffer x : 1 2\n", "\n[ CPUHalfType{2,0} ]\n", "\n0, 1.5\n", "\nx[0 0 0]\n", "\n0.1 *\n"),
        *("\nlayer_id: 0 x [1 1 2 0], rank = 1, k = 0, value = 1\n", "\ni = 0, j = 0, k = 0, x = 0, y = 1\n"),
        "\n[BufferSample] y (Shape: [0], total: 0): 1\n",
    ]
    for _ in range(rounds(150)):
        start = rng.randrange(len(lines))
        piece = lines[start : start + 12]
        for _ in range(6):
            index = rng.randrange(len(piece))
            line, at = piece[index], rng.randrange(min(len(piece[index]), 130) + 1)
            piece[index] = line[:at] + rng.choice(splices) + line[at + rng.choice([0, 1, 9]) :]
        for block in blocks_of(tmp_path / "log", "".join(lines[:4] + piece)):
            assert len({record.name for record in block.slots}) == len(block.calls)
            for array in (record.array for record in block.slots if record.array):
                assert len(array.places) == len(array.values)
                assert (np.diff(array.places, prepend=-1, append=array.size) > 0).all()


def test_a_log_that_lacks_half_of_the_printed_rows_says_so(tmp_path):
    lines = log_text("plain").splitlines(keepends=True)
    (tmp_path / "half.log").write_text("".join(line for line in lines if not line.startswith("b_1")))
    report = compare(DATA / "plain_tp1.log", tmp_path / "half.log", jobs=0).as_dict()
    assert "left-out data" in report["summary"]
    assert "lacks half or more of the cells" in report["notices"][0]
