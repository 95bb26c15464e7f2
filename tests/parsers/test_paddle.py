import gzip
import math
import random

import pytest
from paddle_logs import REAL, SAMPLE, line, step, write_log

from probe_tui.parsers.errors import DumpError, ProbeError
from probe_tui.parsers.layouts.paddle.lines import MAX_DAMAGED_ROWS
from probe_tui.parsers.model.slots import HAS_NAN, HAS_NEGATIVE_INF
from probe_tui.parsers.registry import open_run


def blocks_of(path):
    return [block for source in open_run(path).sources for block in source.read()]


def read(folder, text):
    return blocks_of(write_log(folder, text))


def starts(blocks):
    return [min(record.line for record in block.slots) for block in blocks]


def figures(blocks):
    return [(b.step, r.name, r.shape, r.dtype, repr(r.stats)) for b in blocks for r in b.slots]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (SAMPLE / "golden", [1, 45, 89]),
        (SAMPLE / "test", [1, 89, 169]),  # step 1 has no update
        (REAL / "pir_weight_gain/golden", [1, 57, 113]),
        (REAL / "static_amp_grad_overflow/golden/worker_gpu.1", [1, 39, 77]),
        (REAL / "static_amp_grad_overflow/test/worker_gpu.1", [1, 70, 139]),
    ],
)
def test_steps_of_real_logs_and_of_the_same_cut_short(tmp_path, log, expected):
    blocks = blocks_of(log)
    assert starts(blocks) == expected
    names = [{record.name for record in block.slots} for block in blocks]
    assert names[0] == names[2] >= names[1] and len(names[0]) == len(blocks[0].slots)
    lines = (log / "worker_cpu" if log.is_dir() else log).read_text().splitlines(keepends=True)
    assert starts(read(tmp_path, "".join(lines[: expected[2] + 9]))) == expected


def test_initialisers_recomputation_and_clipping_start_no_step(tmp_path):
    ops = "matmul relu mean mean_grad matmul relu relu_grad add_ matmul_grad squared_l2_norm sqrt sgd_"
    one = "".join(line(op, numel=1 if op == "mean" else 8) for op in ops.split())
    blocks = read(tmp_path, line("uniform") + one + one.replace("numel=8", "numel=6"))
    assert starts(blocks) == [1, 14]
    assert "".join(record.category[0] for record in blocks[1].slots) == "fffbffbbbggp"
    assert [r.name for r in blocks[1].slots if r.gradient] == [
        *("mean_grad.0", "relu_grad.0", "add_.0", "matmul_grad.0")
    ]


def test_steps_without_a_backward_pass(tmp_path):
    one = line("cast") + line("embedding") + (line("matmul") + line("relu")) * 3
    assert starts(read(tmp_path, one * 3)) == [1, 9, 17]


def test_a_static_name_may_be_written_twice_a_step(tmp_path):
    one = "".join(line("scale", tensor=name) for name in "abbcd")
    blocks = read(tmp_path, one * 2)
    assert starts(blocks) == [1, 6]
    assert [record.name for record in blocks[1].slots][1:3] == ["scale/b", "scale/b#1"]


def test_old_forms_and_free_text_names(tmp_path):
    (block,) = read(
        tmp_path,
        "[PRECISION] in [device=cpu, op=my op, a=1, tensor=w[0], b, dtype=float16], numel=4, "
        "max=1.000000e+00, min=-0.000000e+00, mean=5.000000e-01\n"
        "===[PRECISION] [ERROR] in [device=cpu, op=log, tensor=x, dtype=float], numel=4, "
        "find_nan=1, find_inf=1, max=1.000000e+00, min=-inf, mean=-nan===\n",
    )
    first, second = block.slots
    assert (first.name, first.dtype, first.stats.mean) == ("my op, a=1/w[0], b", "float16", 0.5)
    assert math.isnan(first.stats.zero) and math.isnan(second.stats.nan)
    assert second.stats.nonfinite == HAS_NAN | HAS_NEGATIVE_INF


def test_figures_that_are_read_in_bulk_are_those_of_float(tmp_path):
    rng = random.Random(0)
    written = [f"{rng.uniform(-9.9, 9.9):.6f}e{power:+03}" for power in range(-110, 111) for _ in range(9)]
    written += ["0.000000e+00", "-0.000000e+00", "1.5e+00", "1.234567890E-02"]
    counts = [rng.randrange(10 ** rng.randrange(19)) for _ in written]
    head = line("add").partition(", num_zero")[0]
    text = "".join(
        f"{head}, num_zero={count}, max={figure}, min={figure}, mean={figure}\n"
        for figure, count in zip(written, counts, strict=True)
    )
    (block,) = read(tmp_path, text)
    for slot, text_of_slot in zip(block.slots, text.splitlines(), strict=True):
        fields = dict(field.split("=") for field in text_of_slot.split(", ")[-4:])
        found = slot.stats.zero, slot.stats.max, slot.stats.min, slot.stats.mean
        assert list(map(repr, found)) == [repr(float(figure)) for figure in fields.values()]


@pytest.mark.parametrize("wrong", ",/:x")
def test_no_wrong_character_among_the_figures_passes(tmp_path, wrong):
    whole = line("add", 1.5e-12, zero=10)
    places = [at for at in range(whole.index("num_zero"), len(whole)) if whole[at] in "0123456789.+-"]
    garbled = [whole[:at] + wrong + whole[at + 1 :] for at in places]
    # A blank at the end sends a line the slow way.
    fast, slow = (read(tmp_path / end, "".join(garbled).replace("\n", f"{end}\n")) for end in ("", " "))
    assert figures(fast) == figures(slow)
    assert sum(bool(slot.problem) for slot in fast[0].slots) >= len(places) - 1


def test_the_counts_decide_what_is_not_finite(tmp_path):
    (block,) = read(tmp_path, line("a", 1.0, nan=2) + line("b", math.inf, -math.inf, inf=2) + line("c"))
    assert [record.stats.nonfinite & HAS_NAN for record in block.slots] == [HAS_NAN, 0, 0]


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("[PRECISION]", "\x1b[32m12:00 [rank0]\x1b[0m [PRECISION]").encode(),
        lambda text: b"starting \xff\n" * 5000 + text.replace("\n", " \nloss 0.7\n\n").encode(),
        lambda text: text.replace("\n", "").encode(),
    ],
)
def test_a_dressed_log_reads_like_the_clean_one(tmp_path, dress):
    (tmp_path / "train.txt").write_bytes(dress((SAMPLE / "test/worker_cpu").read_text()))
    assert figures(blocks_of(tmp_path / "train.txt")) == figures(blocks_of(SAMPLE / "test"))


def test_ranks_come_from_file_names_or_else_devices(tmp_path):
    for name in ("worker_gpu.3.log", "worker_gpu.0", "worker_cpu"):
        write_log(tmp_path / "run", step(), name)
    write_log(tmp_path / "run", "to do", "worker_notes.txt")
    assert [(b.rank, b.stage) for b in blocks_of(tmp_path / "run")] == [(0, 0), (3, 0), (0, 1)]
    mixed = "".join(text.replace("cpu", f"gpu:{n}") for text in step().splitlines(True) * 2 for n in (2, 5))
    blocks = blocks_of(write_log(tmp_path, mixed, "out.log") / "out.log")
    assert [(block.rank, block.step) for block in blocks] == [(2, 0), (2, 1), (5, 0), (5, 1)]


def test_a_name_alone_makes_no_paddle_log(tmp_path):
    with pytest.raises(ProbeError):
        open_run(write_log(tmp_path, "the [PRECISION] lines are elsewhere\n"), "paddle")


def test_a_line_cut_anywhere_is_never_misread(tmp_path):
    last = line("add", 1.5e-12)
    for length in range(2, len(last) - 1):
        blocks = read(tmp_path, step() + last[:length])
        assert [record.line for block in blocks for record in block.slots if record.problem] == [8]
        assert "1 cut or garbled [PRECISION] line, at line 8" in blocks[0].notices[-1]


def test_damaged_lines_are_all_counted_but_not_all_rows(tmp_path):
    first, second = read(tmp_path, step() * 2 + "[PRECISION] in [dev\n" * 500)
    assert sum(bool(record.problem) for record in second.slots) == MAX_DAMAGED_ROWS
    assert "500 cut or garbled" in first.notices[-1]


def test_what_precedes_a_break_in_the_gzip_data_is_kept(tmp_path):
    packed = gzip.compress((step() * 8000).encode())
    (tmp_path / "worker_cpu.gz").write_bytes(packed[: len(packed) // 2])
    blocks = []
    with pytest.raises(DumpError):
        blocks.extend(open_run(tmp_path).sources[0].read())
    assert len(blocks) > 1000


def test_a_log_of_bad_tensors_alone_has_no_steps(tmp_path):
    (block,) = read(tmp_path, (line("matmul", 1e5) + line("exp", math.inf, 0.0, inf=1)) * 3)
    assert block.step is None and len(block.slots) == 6
    assert "a tensor that it lacks was fine" in block.notices[0]


@pytest.mark.parametrize("case", ["eager_healthy", "pir_weight_gain", "static_amp_grad_overflow"])
def test_fuzzed_lines_are_read_or_reported(tmp_path, case):
    rng = random.Random(case)
    lines = min((REAL / case / "test").iterdir()).read_text().splitlines()
    pieces = [
        "",
        ",",
        "]",
        "[",
        "=",
        "9" * 30,
        "nan",
        "\0",
        "٣",
        ", op=",
        "], numel=",
        "[PRECISION]",
        "e+999",
    ]
    for _ in range(60):
        mutated = lines[: rng.randrange(2, len(lines))]
        for index in rng.choices(range(1, len(mutated)), k=20):
            text, at = mutated[index], rng.randrange(len(mutated[index]) + 1)
            mutated[index] = text[:at] + rng.choice(pieces) + text[at + rng.choice((0, 1, 9, 200)) :]
        seen = {record.line for block in read(tmp_path, "\n".join(mutated)) for record in block.slots}
        assert seen >= {number for number, text in enumerate(mutated, 1) if "[PRECISION]" in text}
