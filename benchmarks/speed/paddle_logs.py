"""Synthetic Paddle logs of a transformer, with holes: fp32, and AMP with its casts and loss scaling."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from array_dumps import SIDES

LOSS_SCALE = 1024

_SEED = -1  # the number of the 1 with which a backward pass starts
# These tell where a step begins. Without one of them, steps would merge by chance and pair with others.
_NEVER_DROPPED = ("embedding", "mean", "mean_grad", "multiply", "multiply_grad")
_TOKENS, _WIDTH = 2048, 768
_HIDDEN, _SCORES = _TOKENS * _WIDTH, _TOKENS * 12 * 512


class Line(NamedTuple):
    op: str
    numel: int
    magnitude: float
    value: int  # lines with the same number show the same tensor
    half: bool = False  # in the AMP run
    amp_only: bool = False
    scaled: bool = False
    tensor: str = ""


def write_logs(root: Path, layers: int, steps: int, dropped_share: float) -> dict[str, int]:
    step_lines, facts = _step(layers), {"steps": steps}
    for number, side in enumerate(SIDES):
        is_amp = side == "test"
        lines = [line for line in step_lines if is_amp or not line.amp_only]
        forms = np.array([_form(line, is_amp) for line in lines], object)
        chances = np.array([0 if line.op in _NEVER_DROPPED else dropped_share for line in lines])
        (root / side).mkdir(parents=True)
        facts[f"{side}_lines"] = 0
        with (root / side / "worker_gpu.0").open("w") as log:
            for step in range(steps):
                kept = np.random.default_rng([6, number, step]).random(len(lines)) >= chances
                numbers = _statistics(lines, len(step_lines) + 1, step, is_amp)[kept]
                log.write("".join(forms[kept]) % tuple(numbers.ravel().tolist()))
                facts[f"{side}_lines"] += int(kept.sum())
    return {**facts, "rows": facts["test_lines"]}


def _form(line: Line, is_amp: bool) -> str:
    dtype = "fp16" if is_amp and line.half else "fp32"
    return (
        f"[PRECISION] in [device=gpu:0, op={line.op}, tensor={line.tensor}, dtype={dtype}], "
        f"numel={line.numel}, num_zero=0, max=%e, min=%e, mean=%e\n"
    )


def _statistics(lines: list[Line], values: int, step: int, is_amp: bool) -> np.ndarray:
    rng = np.random.default_rng([5, step])
    drawn = rng.lognormal(0, 0.2, (values, 3)) * [1, -1, 0.01]
    if is_amp:
        # The runs part after the first cast.
        start = 0 if step else 1 + next(number for number, line in enumerate(lines) if line.half)
        drawn[start:] *= 1 + rng.uniform(-4e-4, 4e-4, (values - start, 3))
    drawn[_SEED] = 1
    numbers = drawn[[line.value for line in lines]]
    numbers *= [[line.magnitude * (LOSS_SCALE if is_amp and line.scaled else 1)] for line in lines]
    is_scalar = [line.numel == 1 for line in lines]
    numbers[is_scalar] = numbers[is_scalar, :1]
    return numbers


def _step(layers: int) -> list[Line]:
    lines: list[Line] = []
    backward: list[tuple[str, list[int], bool, tuple[str, ...]]] = []

    def emit(op: str, numel: int, magnitude: float, **details: bool | str) -> None:
        lines.append(Line(op, numel, magnitude, len(lines), **details))

    def call(op: str, outputs: list[int], gradients: list[int], half: bool = True, *owned: str) -> None:
        """`owned` names the parameters to which the last of the gradients belong."""
        for numel in outputs:
            emit(op, numel, 4, half=half)
        backward.append((f"{op}_grad", gradients, half, owned))

    def cast(numel: int, to_half: bool = True) -> None:
        if lines[-1].numel == numel:
            lines.append(lines[-1]._replace(op="cast", half=to_half, amp_only=True))
        else:
            emit("cast", numel, 0.1, half=to_half, amp_only=True)
        backward.append(("cast_grad", [numel], not to_half, ()))

    def linear(name: str, inputs: int, outputs: int) -> None:
        cast(inputs * outputs)
        call("matmul", [_TOKENS * outputs], [_TOKENS * inputs, inputs * outputs], True, f"{name}.w_0")
        call("add", [_TOKENS * outputs], [_TOKENS * outputs, outputs], True, f"{name}.b_0")

    def norm(name: str) -> None:
        owned = f"{name}.w_0", f"{name}.b_0"
        call("layer_norm", [_HIDDEN, _TOKENS, _TOKENS], [_HIDDEN, _WIDTH, _WIDTH], False, *owned)
        cast(_HIDDEN)

    call("embedding", [_HIDDEN], [30_000 * _WIDTH], False, "embedding_0.w_0")
    for layer in range(layers):
        norm(f"layer_norm_{2 * layer}")
        linear(f"linear_{4 * layer}", _WIDTH, 3 * _WIDTH)
        call("split", [_HIDDEN] * 3, [3 * _HIDDEN])
        call("matmul", [_SCORES], [_HIDDEN] * 2)
        call("softmax", [_SCORES], [_SCORES])
        call("matmul", [_HIDDEN], [_SCORES, _HIDDEN])
        call("transpose", [_HIDDEN], [_HIDDEN])
        linear(f"linear_{4 * layer + 1}", _WIDTH, _WIDTH)
        call("add", [_HIDDEN], [_HIDDEN] * 2, half=False)
        norm(f"layer_norm_{2 * layer + 1}")
        linear(f"linear_{4 * layer + 2}", _WIDTH, 4 * _WIDTH)
        call("gelu", [4 * _HIDDEN], [4 * _HIDDEN])
        linear(f"linear_{4 * layer + 3}", 4 * _WIDTH, _WIDTH)
        call("add", [_HIDDEN], [_HIDDEN] * 2, half=False)
    call("cross_entropy_with_softmax", [_HIDDEN, _TOKENS], [_HIDDEN], half=False)
    call("mean", [1], [_TOKENS], half=False)
    lines.append(lines[-1]._replace(op="multiply", amp_only=True, scaled=True))
    lines.append(Line("multiply_grad", 1, 1, _SEED, amp_only=True, scaled=True))
    parameters: list[tuple[str, Line]] = []
    for op, gradients, half, owned in reversed(backward):
        for numel in gradients:
            if op == "cast_grad" and lines[-1].numel == numel:
                lines.append(lines[-1]._replace(op=op, half=half, amp_only=True))
            else:
                emit(op, numel, 0.01, half=half, amp_only=op == "cast_grad", scaled=True)
        parameters += zip(reversed(owned), reversed(lines), strict=False)
    for _, gradient in reversed(parameters):
        lines.append(
            gradient._replace(op="check_finite_and_unscale_", half=False, amp_only=True, scaled=False)
        )
    for name, gradient in reversed(parameters):
        emit("sgd_", gradient.numel, 0.1, tensor=name)
    return lines
