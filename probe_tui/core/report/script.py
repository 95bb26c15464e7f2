"""A standalone script that reproduces one call. Text from the dump goes in only as escaped literals."""

import base64
import math
import zlib
from collections.abc import Iterable
from pathlib import Path

from probe_tui.core.measure.masks import FINITE_MASK
from probe_tui.core.replay.allow_list import NAMESPACES
from probe_tui.core.replay.check import plain_budget
from probe_tui.core.replay.location import CallLocation
from probe_tui.core.replay.operands import load
from probe_tui.core.replay.prepare import Prepared, Unreplayable
from probe_tui.core.report.saving import refuse_inside_dump
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.model.recipes import DType, Operand, Value
from probe_tui.parsers.model.runs import Run

_MAX_ELEMENTS = 1 << 26  # a side's tensors, which are embedded

_HEAD = '''"""Reproduces one recorded call. Usage: python SCRIPT [DEVICE]

It prints how far the dumped output, and the output on DEVICE (default: cpu), are from the float64 result.
The tensors are embedded at the end.
"""

import base64
import sys
import zlib

import numpy as np
import torch


def calls():
'''

_BODY = '''

def tensor(index):
    dtype, shape, packed = TENSORS[index]
    data = np.frombuffer(zlib.decompress(base64.b64decode(packed)), "int16" if dtype == "bfloat16" else dtype)
    return torch.from_numpy(data.copy()).view(getattr(torch, dtype)).reshape(shape)


def run(case, device, widen):
    def build(value):
        if isinstance(value, tuple):
            return tuple(map(build, value))
        if isinstance(value, torch.dtype):
            return torch.float64 if widen and value.is_floating_point else value
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_floating_point():
            value = value.to(case["autocast"] or value.dtype)
        return value.to(device, build(value.dtype), copy=True)

    result = case["function"](*build(case["args"]), **{k: build(v) for k, v in case["kwargs"].items()})
    return [output.cpu() for output in (result if isinstance(result, (tuple, list)) else [result])]


def error(output, reference):
    """The larger of the relative L2 error and the worst element's error beside the largest magnitude."""
    if output.shape != reference.shape:
        return float("inf")
    rounded = reference.to(output.dtype)
    same = (output == rounded) | (output.isnan() & rounded.isnan())
    output, reference = (side.double()[~same | output.isfinite()] for side in (output, reference))
    unmasked = (output > FINITE_MASK) | (reference > FINITE_MASK)  # a mask would hide the other elements
    return max(distance(output, reference), distance(output[unmasked], reference[unmasked]))


def distance(output, reference):
    gap = (output - reference).abs()
    if not gap.any():
        return 0.0
    return max(gap.norm() / reference.norm(), gap.max() / reference.abs().max()).item()


def main():
    device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    print("torch", torch.__version__)
    for case in calls():
        references = run(case, "cpu", case["in_float64"])
        outputs = zip(case["names"], case["dumped"], run(case, device, False), references)
        for (name, dumped, here, reference), budget in zip(outputs, case["budgets"]):
            print(case["side"], ascii(name))
            print(f"  error of the dump: {error(dumped, reference):.3g}")
            print(f"  error on {device}: {error(here, reference):.3g}")
            print(f"  usual budget: {budget:.3g}")


'''


def check_script_path(path: Path, runs: Iterable[Run]) -> None:
    if path.suffix != ".py":
        raise ProbeError(f"cannot write {path}: the name must end in .py")
    if not path.expanduser().parent.is_dir():
        raise ProbeError(f"cannot write {path}: the folder {path.parent} does not exist")
    refuse_inside_dump(path, runs)


def reproducing_script(sides: list[CallLocation]) -> str:
    """With each side on which the call can be made."""
    tensors: dict[str, int] = {}
    cases, reason = [], ""
    for side in sides:
        try:
            cases.append(_case(side.side, side.prepared(), tensors))
        except Unreplayable as error:
            reason = str(error)
    if not cases:
        raise ProbeError(f"No script for this call: {reason}")
    data = "".join(f"    {tensor},\n" for tensor in tensors)
    constants = f"FINITE_MASK = {FINITE_MASK}\nTENSORS = [\n{data}]\n"
    return f'{_HEAD}{"".join(cases)}{_BODY}{constants}\nif __name__ == "__main__":\n    main()\n'


def _case(side: str, call: Prepared, tensors: dict[str, int]) -> str:
    if sum(math.prod(tensor.shape) for tensor in call.inputs + call.outputs) > _MAX_ELEMENTS:
        raise Unreplayable(f"its tensors have more than {_MAX_ELEMENTS:,} elements")
    namespace, _, name = call.op.partition(".")  # both are on the allow-list, as every dtype is
    keywords = ", ".join(f"{key!a}: {_source(value, tensors)}" for key, value in call.kwargs.items())
    fields = {
        "side": ascii(side),
        "function": f"{NAMESPACES[namespace]}.{name}",
        "args": _source(call.args, tensors),
        "kwargs": f"{{{keywords}}}",
        "autocast": f"torch.{call.autocast}" if call.autocast else "None",
        "in_float64": str(not call.exact),
        "dumped": _source([*call.outputs], tensors),
        "names": ascii([output.name for output in call.outputs]),
        "budgets": ascii([plain_budget(call, output.dtype) for output in call.outputs]),
    }
    return (
        "    yield dict(\n" + "".join(f"        {key}={text},\n" for key, text in fields.items()) + "    )\n"
    )


def _source(value: Value, tensors: dict[str, int]) -> str:
    if isinstance(value, list):
        return f"({', '.join(_source(item, tensors) for item in value)}{',' * (len(value) == 1)})"
    if isinstance(value, Operand):
        packed = base64.b64encode(zlib.compress(load(value).tobytes(), 1)).decode()
        return f"tensor({tensors.setdefault(ascii((value.dtype, value.shape, packed)), len(tensors))})"
    if isinstance(value, DType):
        return f"torch.{value.name}"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return ascii(value)
