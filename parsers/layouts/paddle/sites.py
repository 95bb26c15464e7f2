"""What the words of a line say: everything but its figures, worked out once for all steps."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from probe_tui.parsers.model.dtypes import canonical_name
from probe_tui.parsers.model.lazy import Shape


class OpKind(IntEnum):
    CAST = 0
    CONSTANT = 1  # also what initialises parameters and optimizer state
    FORWARD = 2
    BACKWARD = 3
    UNSCALE = 4
    OPTIMIZER = 5


_OPS = {
    OpKind.CAST: r"cast|cast_grad|transfer_dtype|transfer_layout|memcpy\w*|share_data|share_buffer",
    OpKind.CONSTANT: r"full\w*|fill\w*|assign_value|"
    r"(uniform|(truncated_)?gaussian)(_random)?|(zeros|ones)\w*",
    OpKind.UNSCALE: r"check_finite_and_unscale|update_loss_scaling",
    OpKind.OPTIMIZER: r"(merged_|fused_|lars_|dgc_|decayed_|distributed_fused_)?"
    r"(a?sgd|momentum|[nr]?adam(w|ax)?|adagrad|adadelta|rmsprop|rprop|lamb|ftrl)",
}
_PIR_NAME = re.compile(r"(0x[0-9a-fA-F]+)_((?:\w*_)?inner_var_([0-9]{1,9}))")
_DEVICE_NUMBER = re.compile(r"[:.]([0-9]{1,9})\)?$")


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """One output of one op. The lines that repeat it share this object, so it compares by identity."""

    device: int | None  # None for the CPU
    op: str
    base_op: str  # without the underscore of an in-place op
    kind: OpKind
    tensor: str
    label: str  # op and tensor
    dtype: str
    shape: Shape
    program: str  # PIR: the address that stood before the name
    variable: int  # PIR numbers its variables in program order; otherwise -1

    @property
    def is_scalar(self) -> bool:
        return self.shape == (1,)


def make_site(device: str, op: str, tensor: str, dtype: str, numel: int) -> Site:
    program, variable = "", -1
    if pir := _PIR_NAME.fullmatch(tensor):
        program, tensor, variable = pir[1], pir[2], int(pir[3])
    number = _DEVICE_NUMBER.search(device)
    op, base_op, kind = _describe_op(op)
    return Site(
        device=int(number[1]) if number else None,
        op=op,
        base_op=base_op,
        kind=kind,
        tensor=tensor,
        label=f"{op}/{tensor}" if tensor else op,
        dtype=canonical_name(dtype),
        shape=(numel,),
        program=program,
        variable=variable,
    )


@lru_cache(maxsize=4096)
def _describe_op(op: str) -> tuple[str, str, OpKind]:
    base = op.removeprefix("pd_op.").removesuffix("_")
    if base.endswith("_grad") and base != "cast_grad":
        return op, base, OpKind.BACKWARD
    return op, base, next((kind for kind, ops in _OPS.items() if re.fullmatch(ops, base)), OpKind.FORWARD)
