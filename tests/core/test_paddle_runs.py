"""Real Paddle logs, from the files to the verdicts."""

import csv
import re

import pytest
from paddle_logs import REAL, SAMPLE, compare_logs, line, notices

from probe_tui import compare


def compare_case(folder, **options):
    return compare(folder / "golden", folder / "test", jobs=0, **options)


@pytest.mark.parametrize(
    ("folder", "step", "source"),
    [
        (SAMPLE, 1, "worker_cpu:94"),
        (REAL / "pir_weight_gain", 0, "worker_cpu:8"),
        (REAL / "static_amp_grad_overflow", 1, "worker_gpu.1:98"),
    ],
)
def test_the_first_failing_row_is_the_planted_fault(folder, step, source):
    first = compare_case(folder).filter("failing")[0]
    assert (first.step, first.test_source) == (step, source)


def test_healthy_mixed_precision_passes_without_a_mark():
    for comparison in (
        compare_case(REAL / "eager_healthy"),
        compare_case(REAL / "static_amp_grad_overflow", ranks=0),
    ):
        assert comparison.passed and not any(comparison.rows.column("marks"))
        assert notices(comparison).count("inferred") == 2


def test_a_skipped_update_fails():
    skipped = compare_case(SAMPLE).filter("failing verdict:only_golden")
    assert {(row.step, row.op) for row in skipped} == {(1, "sgd_")} and len(skipped) == 8


def test_so_does_that_of_one_weight_among_others(tmp_path):
    golden = REAL / "eager_healthy" / "golden" / "worker_cpu"
    lines = golden.read_text().splitlines(keepends=True)
    (tmp_path / "worker_cpu").write_text("".join(x for x in lines if "sgd_, tensor=linear_0.b_0" not in x))
    assert compare(golden, tmp_path / "worker_cpu", jobs=0).suspects[0].name == "sgd_/linear_0.b_0"


@pytest.mark.parametrize("case", ["eager_healthy", "pir_weight_gain", "static_amp_grad_overflow"])
def test_figures_equal_those_of_compare_accuracy(case):
    """Its test zero count repeats golden's, and its ratio is 1 where golden is 0: those are left out."""
    ours = {row.test_source: row for row in compare_case(REAL / case).rows}
    with (REAL / case / "upstream.csv").open(newline="") as file:
        theirs = list(csv.DictReader(file))
    lines: dict[str, int] = {}
    paired = 0
    for their in theirs:
        lines[their["sheet"]] = number = lines.get(their["sheet"], 0) + 1
        row = ours[f"{their['sheet']}:{number}"]
        assert (row.op, row.numel) == (their["op_type"], int(their["numel"]))
        cells = {f"test_{name}": their[f"fp16_{name}"] for name in ("max", "min", "mean")}
        cells |= {"test_nan": their["num_nan"], "test_inf": their["num_inf"]}
        if their["fp32_dtype"] != "--":
            paired += 1
            cells["golden_zero"] = their["fp32_num_zero"]
            for name in ("max", "min", "mean"):
                cells[f"golden_{name}"] = their[f"fp32_{name}"]
                if getattr(row, f"golden_{name}"):
                    cells[f"ratio_{name}"] = their[f"ratio_{name}"]
        for column, text in cells.items():
            if text == "nan":
                assert getattr(row, column) is None
            elif text != "--":
                assert getattr(row, column) == pytest.approx(float(text), rel=1e-6, abs=1e-6), column
    assert paired > 20


def test_pir_variables_that_a_cast_renumbered_still_pair(tmp_path):
    golden = (REAL / "pir_weight_gain/golden/worker_cpu").read_text()
    test = re.sub(r"var_(\d+)", lambda match: f"var_{int(match[1]) + 3}", golden)
    comparison = compare_logs(tmp_path, golden, test)
    assert comparison.counts["close"] == len(comparison.rows) == 168


def test_a_shuffled_graph_keeps_the_overflowing_cast_before_its_effects(tmp_path):
    a, b, c = (line(op, tensor=op) for op in "abc")
    bad = line("cast", tensor="a.cast_fp16", inf=1) + c + line("b", tensor="b", inf=1)
    assert compare_logs(tmp_path, a + b + c, a + bad).filter("failing")[0].op == "cast"


def test_a_rank_without_lines_fails(tmp_path):
    (tmp_path / "worker_gpu.1").touch()
    (tmp_path / "worker_gpu.0").write_text(line("add"))
    (row,) = compare(tmp_path, jobs=0).filter("failing")
    assert (row.rank, row.verdict) == (1, "unreadable")
