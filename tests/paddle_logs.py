"""Writes small Paddle logs, and compares them."""

from pathlib import Path

from probe_tui import compare

REAL = Path(__file__).parent / "data" / "paddle"
SAMPLE = Path(__file__).parent.parent / "sample_dumps" / "paddle"


def line(op, high=2.0, low=None, *, tensor="", numel=8, dtype="fp32", zero=0, nan=0, inf=0, device="cpu"):
    low = (high if numel == 1 else -high / 2) if low is None else low
    error, counts = (" [ERROR]", f" num_nan={nan}, num_inf={inf},") if nan or inf else ("", "")
    return (
        f"[PRECISION]{error} in [device={device}, op={op}, tensor={tensor}, dtype={dtype}], numel={numel},"
        f"{counts} num_zero={zero}, max={high:e}, min={low:e}, mean={(high + low) / 2:e}\n"
    )


def step(scale=1.0, *, unscale=None, gain=1.0, update=True) -> str:
    """An eager step. The loss is multiplied by `scale`, and the gradients are `gain` times too large."""
    lines = [line("matmul"), line("relu", 3.0), line("mean", 0.7, numel=1)]
    if scale != 1:
        lines += [line("multiply", 0.7 * scale, numel=1), line("multiply_grad", scale, numel=1)]
    size = scale * gain
    lines += [line("mean_grad", 0.125 * size, 0.125 * size), line("relu_grad", 0.1 * size)]
    lines += [line("matmul_grad", 0.3 * size, numel=16)]
    if unscale:
        lines += [line("check_finite_and_unscale_", 0.3 * size / unscale, numel=16)]
    return "".join(lines + [line("sgd_", tensor="linear_0.w_0", numel=16)] * update)


def write_log(folder: Path, text: str, name="worker_cpu") -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8")
    return folder


def compare_logs(folder: Path, golden: str, test: str | None = None, **options):
    second = None if test is None else write_log(folder / "test", test)
    return compare(write_log(folder / "golden", golden), second, jobs=0, **options)


def notices(comparison) -> str:
    return "\n".join(comparison.as_dict()["notices"])
