"""How a forward call was made, in enough detail to make it again. Picklable, and it reads no array."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TypeAlias

from probe_tui.parsers.model.lazy import ArrayRef, Shape


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor that went into a call, as it was before the call, or one that came out."""

    name: str  # that of its slot
    shape: Shape
    dtype: str  # a canonical name
    array: ArrayRef | None = None  # None if the dump holds no values


@dataclass(frozen=True, slots=True)
class DType:
    """A dtype that was passed as an argument."""

    name: str  # canonical


@dataclass(frozen=True, slots=True)
class Device:
    """A device that was passed as an argument. Which one does not matter: a replay runs on the CPU."""


@dataclass(frozen=True, slots=True)
class Lost:
    """An argument that the dump does not describe."""

    what: str = "an argument"  # completes "the dump lacks …"


# Dumps do not tell a tuple or a torch.Size from a list, so all three are lists. A slice holds plain numbers.
Value: TypeAlias = (
    "Operand | DType | Device | Lost | bool | int | float | str | slice | EllipsisType | list[Value] | None"
)


@dataclass(slots=True)
class Recipe:
    """One forward call of a single op. Modules and backward calls have none."""

    call: str  # the name of its `Call`
    op: str  # `Functional.gelu`, `Torch.matmul` or `Tensor.add`, whose first argument is the tensor itself
    args: list[Value] = field(default_factory=list)
    kwargs: dict[str, Value] = field(default_factory=dict)
    outputs: list[Value] = field(default_factory=list)  # one item for each that a returned tuple has
    problem: str = ""  # why it cannot be made again, if the reader knows


def leaves(value: Value) -> Iterator[Value]:
    """Whatever is no list, depth first."""
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def operands(value: Value) -> list[Operand]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Operand)]
