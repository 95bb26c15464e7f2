import math

import numpy as np
import pytest
from builders import compare_arrays
from paddle_logs import REAL, compare_logs, line, step

from probe_tui import compare


def marked(comparison) -> dict:
    return {row.name: row.marks for row in comparison.rows if row.marks}


@pytest.mark.parametrize(
    ("golden", "test", "expected"),
    [
        (line("a", 2.0, -2.0), line("a", 2.08, -2.08), ""),
        (line("a", 2.0, -2.0), line("a", 2.2, -2.2), "max ratio off; min ratio off"),
        (line("a", 2.0, 1e-5), line("a", 2.0, 3e-5, dtype="fp16"), ""),
        (line("a", 0.0, 0.0), line("a", 77.0, -77.0), "max ratio off; min ratio off"),
        (line("a", nan=1), line("a", nan=3, inf=2), "NaN; Inf; NaN in golden"),
        (line("a", 1e5), line("a", 1e5, dtype="bf16"), ""),
        (
            line("a", 1e5),
            line("a", math.inf, -5e4, dtype="fp16", inf=1),
            "max ratio off; mean ratio off; Inf; max beyond the test dtype's range",
        ),
        (line("a", numel=2**31), line("a", numel=2**31), "numel beyond int32"),
        (line("a_grad", zero=2), line("a_grad", zero=6), "gradient flushed to zero"),
        (line("a_grad", zero=2), line("a_grad", zero=3), ""),
        (line("a", zero=2), line("a", zero=6), ""),
    ],
)
def test_marks_of_a_pair(tmp_path, golden, test, expected):
    comparison = compare_logs(tmp_path, line("b") + golden, line("b") + test)
    assert (comparison.rows[1].marks or "") == expected


def test_only_gradients_are_expected_to_carry_the_scale(tmp_path):
    test = step(1024, unscale=1024).replace(line("relu", 3.0), line("relu", 3.0 * 1024))
    assert list(marked(compare_logs(tmp_path, step(), test))) == ["relu.0"]


def test_arrays_are_marked_too(tmp_path):
    comparison = compare_arrays(tmp_path, {"x": np.float32([1, 1e5])}, {"x": np.float16([1, np.inf])})
    assert {"Inf", "max beyond the test dtype's range"} <= set(marked(comparison)["x"].split("; "))


def test_one_fp32_run_predicts_the_overflow_that_the_fp16_run_met():
    golden = REAL / "static_amp_grad_overflow" / "golden"
    assert not marked(compare(golden, jobs=0))
    comparison = compare(golden, loss_scale=32768, jobs=0)
    rows = [row for row in comparison.rows if row.marks]
    assert {(row.rank, row.step) for row in rows} == {(1, 1)} and comparison.passed
    assert (rows[0].name, rows[0].marks) == ("square_grad/tmp_0@GRAD", "min would overflow fp16")


def test_a_scale_saves_a_gradient_that_would_flush(tmp_path):
    log = line("a") + line("a_grad", 1e-9)
    assert marked(compare_logs(tmp_path, log)) == {"a_grad.0": "gradient would flush to zero in fp16"}
    assert not marked(compare_logs(tmp_path, log, loss_scale=1024))


def test_one_fp16_run_is_not_marked_for_its_scaled_loss():
    comparison = compare(REAL / "static_amp_grad_overflow" / "test", loss_scale=32768, jobs=0)
    assert set(marked(comparison).values()) == {"NaN", "Inf", "NaN; Inf"}
