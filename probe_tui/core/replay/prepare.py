"""Decides whether a recipe may be run, and as what. It reads no array and needs no torch."""

import math
from dataclasses import dataclass
from functools import partial

from probe_tui.core.replay.allow_list import Family, family_of, stem, why_not_allowed
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import FLOATS, is_float
from probe_tui.parsers.model.recipes import Device, DType, Lost, Operand, Recipe, Value, leaves, operands

MAX_ELEMENTS = 1 << 28  # 2 GB of float64, for a call's inputs and again for what it makes
HALVES = ("float16", "bfloat16")
DTYPES = (*HALVES, "float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64")
ATTENTION = "scaled_dot_product_attention"
_PLACEMENT = ("out", "device", "memory_format", "non_blocking")  # they change no value
_MAX_TEXT = 100
TOO_LARGE = f"it needs more than {MAX_ELEMENTS:,} elements"


class Unreplayable(DumpError):
    """The message says why a call cannot be made again."""


@dataclass(frozen=True)
class Prepared:
    """A call of an allowed op with plain data."""

    op: str
    family: Family
    args: list[Value]
    kwargs: dict[str, Value]
    outputs: list[Operand]
    autocast: str  # the dtype to which the inputs were rounded first, if any

    @property
    def inputs(self) -> list[Operand]:
        return operands([*self.args, *self.kwargs.values()])

    @property
    def attention_mask(self) -> Operand | None:
        mask = _argument(self.args, self.kwargs, 3, "attn_mask")
        return mask if stem(self.op) == ATTENTION and isinstance(mask, Operand) else None

    @property
    def exact(self) -> bool:
        """Whether it runs in its own dtypes: a comparison or a floor depends on how numbers round."""
        if self.kwargs.get("rounding_mode") is not None or stem(self.op) == "nan_to_num":
            return True
        return not any(is_float(output.dtype) for output in self.outputs)


def prepare(recipe: Recipe) -> Prepared:
    op, args, outputs = recipe.op, recipe.args, operands(recipe.outputs)
    if recipe.problem or (family := family_of(op)) is None:
        raise Unreplayable(recipe.problem or why_not_allowed(op))
    if not outputs:
        raise Unreplayable("the dump lacks its outputs")
    kwargs = {key: value for key, value in recipe.kwargs.items() if key not in _PLACEMENT}
    if family == Family.CAST:  # the output tells the dtype, which a dump may have lost
        op, args, kwargs = "Tensor.to", [*args[:1], DType(outputs[0].dtype)], {}
    if stem(op) == "getitem" and _picks_rows(args, outputs[0]):
        args = [args[0], [args[1]]]
    if stem(op) == "rms_norm" and _argument(args, kwargs, 3, "eps") is None:
        args, kwargs = args[:3], kwargs | {"eps": _default_eps(outputs[0].dtype)}
    inputs = operands([*args, *kwargs.values()])
    if stem(op) == "view" and any(tensor.dtype != outputs[0].dtype for tensor in inputs):
        raise Unreplayable("it reads bits as another dtype")
    if _is_random(stem(op), args, kwargs):
        raise Unreplayable("it draws random numbers")
    for leaf in leaves([*args, *kwargs.values(), *outputs]):
        _check(leaf)
    if not inputs:
        raise Unreplayable("the dump lacks its inputs")
    if max(sum(elements(tensor.shape) for tensor in group) for group in (inputs, outputs)) > MAX_ELEMENTS:
        raise Unreplayable(TOO_LARGE)
    if stem(op) == "einsum" and len(inputs) > 2:
        raise Unreplayable("the size of its intermediate results is unknown")
    if stem(op) in ("chunk", "split", "unbind") and 0 in inputs[0].shape:  # into any number of pieces
        raise Unreplayable("its input is empty")
    dtype = outputs[0].dtype
    rounds_first = dtype in HALVES and (family == Family.PRODUCT or stem(op) == ATTENTION)
    rounds_first &= any(is_float(tensor.dtype) and tensor.dtype != dtype for tensor in inputs)
    return Prepared(op, family, args, kwargs, outputs, dtype if rounds_first else "")


def elements(shape: tuple[int, ...]) -> int:
    """An empty axis must not hide a huge one."""
    return math.prod(max(length, 1) for length in shape)


def _check(leaf: Value) -> None:
    if isinstance(leaf, Lost):
        raise Unreplayable(f"the dump lacks {leaf.what}")
    if isinstance(leaf, Device) or (isinstance(leaf, str) and len(leaf) > _MAX_TEXT):
        raise Unreplayable("an argument is no plain data")
    if isinstance(leaf, slice) and {type(n) for n in (leaf.start, leaf.stop, leaf.step)} - {int, type(None)}:
        raise Unreplayable("an argument is no plain data")
    if isinstance(leaf, Operand) and leaf.array is None and 0 not in leaf.shape:
        raise Unreplayable("the dump holds no values for it")
    if isinstance(leaf, Operand | DType):
        dtype = leaf.dtype if isinstance(leaf, Operand) else leaf.name
        if dtype not in DTYPES:
            raise Unreplayable(f"replay does not compute in {dtype or 'an unnamed dtype'}")


def _default_eps(dtype: str) -> float:
    """It follows the dtype, so float64 would choose another."""
    if dtype in HALVES:
        raise Unreplayable("the dump lacks its eps, whose default in 16 bits depends on torch's version")
    return FLOATS["float64" if dtype == "float64" else "float32"].eps


def _picks_rows(args: list[Value], output: Operand) -> bool:
    """A dump writes x[[0, 1]] as it does x[0, 1], but only the first keeps every axis."""
    if len(args) != 2 or not isinstance(args[0], Operand) or not isinstance(args[1], list):
        return False
    if not args[1]:
        return output.shape != args[0].shape
    return {type(item) for item in args[1]} in ({int}, {bool}) and len(output.shape) == len(args[0].shape)


def _argument(
    args: list[Value], kwargs: dict[str, Value], position: int, keyword: str, default: Value = None
) -> Value:
    return args[position] if position < len(args) else kwargs.get(keyword, default)


def _is_random(name: str, args: list[Value], kwargs: dict[str, Value]) -> bool:
    argument = partial(_argument, args, kwargs)
    if name.startswith("dropout"):
        return argument(1, "p", 0.5) != 0 and argument(2, "training", kwargs.get("train", True)) is not False
    return name == ATTENTION and argument(4, "dropout_p", 0) != 0
