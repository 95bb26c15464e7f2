"""Turns an expression such as `test[:, :64].T * 2` into views. Its text is parsed, and never run."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from probe_tui.core.views.base import with_span
from probe_tui.core.views.operations import compute, cut, gather, permute, reshape
from probe_tui.parsers.errors import DumpError, ProbeError
from probe_tui.parsers.model.dtypes import FLOATS, canonical_name, numpy_dtype
from probe_tui.parsers.model.lazy import Array, LazyArray, whole

Value = LazyArray | int | float
_MOST_CHARACTERS = 300
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.Pow: np.float_power,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.absolute,
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "tanh", "sign")},
}
_METHODS = ("reshape", "permute", "transpose", "flatten", "squeeze", "flip", "roll", "to")
WORDS = ("golden", "test", *_FUNCTIONS, *_METHODS)
_KNOWN = f"there are + - * / **, slices, {', '.join(_FUNCTIONS)}, and .T .{' .'.join(_METHODS)}"


def apply_expression(text: str, golden: LazyArray, test: LazyArray) -> tuple[LazyArray, LazyArray]:
    """`test.T` replaces the test, and `golden * 2` golden. `golden[0] = test[1]` gives both sides."""
    arrays = {"golden": golden, "test": test}
    tree = _parse(text)
    if isinstance(tree, ast.Compare) and [type(relation) for relation in tree.ops] == [ast.Eq]:
        sides = [tree.left, *tree.comparators]
        if _names(sides[0]) == {"test"} and "golden" in _names(sides[1]):
            sides.reverse()
    else:
        sides = [tree, ast.Name("test")] if _names(tree) == {"golden"} else [ast.Name("golden"), tree]
    try:
        first, second = (_array(_value(side, arrays)) for side in sides)
        # To look at a part of one side is to look at that part of both.
        if _only_slices(tree) and first.shape != second.shape and golden.shape == test.shape:
            first, second = (_array(_value(tree, dict.fromkeys(arrays, side))) for side in (golden, test))
    except DumpError as error:
        raise ProbeError(str(error)) from None
    return first, second


def _parse(text: str) -> ast.expr:
    if len(text) > _MOST_CHARACTERS:
        raise ProbeError(f"an expression has at most {_MOST_CHARACTERS} characters")
    try:
        return ast.parse(re.sub(r"=+(?![^(]*\))", "==", text.strip()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ProbeError("that is no expression; write for example test.T or test[:, :64] * 2") from None


def _names(tree: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} & {"golden", "test"}


def _only_slices(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Name) or (isinstance(tree, ast.Subscript) and _only_slices(tree.value))


def _value(node: ast.expr, arrays: Mapping[str, LazyArray]) -> Value:
    match node:
        case ast.Constant(value=int() | float() as number) if _is_number(number):
            return number
        case ast.Name(id=name) if name in arrays:
            return arrays[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _compute(np.negative, _value(operand, arrays))
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _compute(_OPERATORS[type(operator)], _value(left, arrays), _value(right, arrays))
        case ast.Call(func=ast.Name(id=name), args=[operand], keywords=[]) if name in _FUNCTIONS:
            return _compute(_FUNCTIONS[name], _value(operand, arrays))
        case ast.Subscript(value=operand, slice=index):
            return _index(
                _array(_value(operand, arrays)), index.elts if isinstance(index, ast.Tuple) else [index]
            )
        case ast.Attribute(value=operand, attr="T"):
            array = _array(_value(operand, arrays))
            return permute(array, tuple(reversed(range(len(array.shape))))).resolve()
        case ast.Call(func=ast.Attribute(value=operand, attr="to"), args=[dtype], keywords=[]):
            return _rounded(_array(_value(operand, arrays)), ast.unparse(dtype).strip("'"))
        case ast.Call(func=ast.Attribute(value=operand, attr=name), args=given, keywords=[]) if (
            name in _METHODS
        ):
            given = given[0].elts if len(given) == 1 and isinstance(given[0], ast.Tuple | ast.List) else given
            return _rearrange(_array(_value(operand, arrays)), name, list(map(_integer, given)))
    raise ProbeError(f"`{ast.unparse(node)}` is not understood. Besides golden and test, {_KNOWN}")


def _is_number(constant: float) -> bool:
    return type(constant) is float or (type(constant) is int and abs(constant) < 2**63)


def _array(value: Value) -> LazyArray:
    if not isinstance(value, LazyArray):
        raise ProbeError("a plain number stands where golden or test is needed")
    return value


def _integer(node: ast.expr) -> int:
    if not isinstance(value := _value(node, {}), int):
        raise ProbeError(f"`{ast.unparse(node)}` is no whole number")
    return value


def _compute(function: np.ufunc, *operands: Value) -> Value:
    if not (parts := [operand for operand in operands if isinstance(operand, LazyArray)]):
        with np.errstate(all="ignore"):
            number: int | float = function(*operands).item()
        return number
    numbers = tuple(None if isinstance(operand, LazyArray) else operand for operand in operands)
    return compute(parts, partial(_call, function, numbers)).resolve()


def _call(function: Callable[..., Array], numbers: tuple[Any, ...], *parts: Array) -> Array:
    """The parts take the places that the numbers leave."""
    rest = iter(parts)
    return function(*(next(rest) if number is None else number for number in numbers))


def _rounded(array: LazyArray, spelling: str) -> LazyArray:
    if (name := canonical_name(spelling)) not in FLOATS:
        raise ProbeError(f"cannot round to {spelling}; write for example .to(bf16)")
    return compute([array], partial(np.asarray, dtype=numpy_dtype(name))).resolve()


def _index(array: LazyArray, items: list[ast.expr]) -> LazyArray:
    dots = [at for at, item in enumerate(items) if isinstance(item, ast.Constant) and item.value is ...]
    new_axes = sum(isinstance(item, ast.Constant) and item.value is None for item in items)
    spare = len(array.shape) - (len(items) - len(dots) - new_axes)
    if spare < 0 or len(dots) > 1:
        raise ProbeError(f"too many indices for the shape {list(array.shape)}")
    at = dots[0] if dots else len(items)
    axis, shape = 0, []
    for item in [*items[:at], *[ast.Slice()] * spare, *items[at + 1 :]]:
        if isinstance(item, ast.Constant) and item.value is None:
            shape.append(1)
            continue
        chosen = _chosen(item, axis, array.shape[axis])
        array, axis = _take(array, chosen, axis), axis + 1
        shape += [len(chosen)] * isinstance(item, ast.Slice)
    return array if tuple(shape) == array.shape else reshape(array, tuple(shape)).resolve()


def _chosen(item: ast.expr, axis: int, length: int) -> range:
    if isinstance(item, ast.Slice):
        start, stop, step = (
            None if end is None else _integer(end) for end in (item.lower, item.upper, item.step)
        )
        if step == 0 or not (chosen := range(length)[start:stop:step]):
            raise ProbeError(
                f"{ast.unparse(item)} leaves nothing of axis {axis}, which has {length} elements"
            )
        return chosen
    if not -length <= (index := _integer(item)) < length:
        raise ProbeError(f"axis {axis} has {length} elements, so there is no index {index}")
    return range(index % length, index % length + 1)


def _take(array: LazyArray, chosen: range, axis: int) -> LazyArray:
    if chosen == range(array.shape[axis]):
        return array
    if chosen.step != 1:
        return gather(array, np.arange(chosen.start, chosen.stop, chosen.step), axis).resolve()
    return cut(array, with_span(whole(array.shape), axis, chosen.start, chosen.stop)).resolve()


def _rearrange(array: LazyArray, method: str, numbers: list[int]) -> LazyArray:
    shape, order = array.shape, list(range(len(array.shape)))

    def axis_of(number: int) -> int:
        if not -len(shape) <= number < len(shape):
            raise ProbeError(f"the shape {list(shape)} has no axis {number}")
        return number % len(shape)

    match method, numbers:
        case "reshape", [_, *_] if min(numbers) >= -1 and 0 not in numbers and numbers.count(-1) <= 1:
            rest = array.size // abs(math.prod(numbers))
            return reshape(array, tuple(rest if length < 0 else length for length in numbers)).resolve()
        case "flatten", []:
            return reshape(array, (array.size,)).resolve()
        case "squeeze", _:
            gone = set(map(axis_of, numbers or order))
            return reshape(
                array, tuple(n for at, n in enumerate(shape) if n != 1 or at not in gone)
            ).resolve()
        case "transpose", [first, second]:  # as in torch
            order[axis_of(first)], order[axis_of(second)] = axis_of(second), axis_of(first)
            return permute(array, tuple(order)).resolve()
        case "permute" | "transpose", _ if sorted(map(axis_of, numbers)) == order:
            return permute(array, tuple(map(axis_of, numbers))).resolve()
        case "flip", [axis]:
            return _take(array, range(shape[axis_of(axis)])[::-1], axis_of(axis))
        case "roll", [shift, axis]:
            return gather(array, np.roll(np.arange(shape[axis_of(axis)]), shift), axis_of(axis)).resolve()
    example = {"reshape": "-1, 64", "flip": "0", "roll": "1, 0", "permute": str(order[::-1])[1:-1]}
    arguments = example.get(method, "0, 1" * (method == "transpose"))
    raise ProbeError(f"for the shape {list(shape)}, write for example .{method}({arguments})")
