"""The distinct tensors of one run, with what their names and calls tell of them."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from probe_tui.core.match.names import (
    FIRST_OF_A_MODEL,
    Layer,
    find_layers,
    is_sorted,
    names_output,
    without_file,
)
from probe_tui.core.match.padding import find_padding
from probe_tui.core.views.operations import reshape
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import MODULE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.dtypes import is_float, is_integer
from probe_tui.parsers.model.lazy import Array, ArrayRef, Shape
from probe_tui.parsers.model.slots import Role, Slot

_USUAL = 3  # tensors


class Kind(NamedTuple):
    """Only tensors of one kind can pair."""

    is_weight: bool
    is_gradient: bool
    is_float: bool


RESULT = Kind(is_weight=False, is_gradient=False, is_float=True)


@dataclass(eq=False)
class Tensor:
    slots: list[int]  # all that hold it. The first is where it was made
    array: ArrayRef
    shape: Shape
    dtype: str
    kind: Kind
    kept: Array | None  # [batch, token]: what the attention mask keeps, if it hides anything
    position: int = 0  # in the order of the run
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)


class Side:
    """Lists by slot, and the tensors in the order in which they were made."""

    def __init__(self, block: Block, is_checkpoint: bool) -> None:
        self.block, self.slots, self.calls = block, list(block.slots), list(block.calls)
        self.is_checkpoint = is_checkpoint
        self.names = [self._plain_name(slot) for slot in self.slots]
        self.padded_from: dict[Shape, int] = {}  # by batch and tokens: the other run's fewer tokens
        self.name_templates: list[str] = []
        self.layers = self._layers()
        self.slot_in_layer: defaultdict[str, dict[int, int]] = defaultdict(dict)  # by template and number
        for index, (template, number) in enumerate(self.layers):
            if number is not None:
                self.slot_in_layer[template].setdefault(number, index)
        self.returned = self._find_returned()
        self.tensor_of = self._find_tensors()
        self._slot_named = {self.names[slot]: slot for slot in self.tensor_of}
        self.is_ordered = block.is_trace or block.ordered or self._has_file_order()
        self.tensors = list(dict.fromkeys(self.tensor_of.values()))
        if not self.is_ordered:
            self.tensors.sort(key=lambda tensor: self._likely_turn(tensor.slots[0]))
        for position, tensor in enumerate(self.tensors):
            tensor.position = position
        self.groups: defaultdict[int | str, list[int]] = defaultdict(list)
        for index in self.tensor_of:
            self.groups[self.group_of(index)].append(index)

    @cached_property
    def batches(self) -> set[Shape]:
        """The usual first two axes of its hidden states."""
        counts = Counter(tensor.shape[:2] for tensor in self.results() if len(tensor.shape) == 3)
        return {axes for axes, count in counts.items() if count >= _USUAL}

    def results(self, is_gradient: bool = False) -> list[Tensor]:
        """The floats that the forward pass computed, or the backward pass."""
        return [tensor for tensor in self.tensors if tensor.kind == RESULT._replace(is_gradient=is_gradient)]

    def turn(self, tensor: Tensor) -> tuple[int, int]:
        """Tensors of one turn are in no known order."""
        return (0, tensor.position) if self.is_ordered else self._likely_turn(tensor.slots[0])

    def around(self, slot: int) -> Tensor | None:
        """The result of the module that a slot's own module is part of."""
        if (call := self.slots[slot].call) < 0:
            name = self.names[slot]
            stems = (name[: found.start()] for found in reversed(list(re.finditer("[./]", name))))
            # `attn.0` is the first result of `attn`. Beside `layers.1.mlp`, `layers.0` is no parent.
            names = (
                stem + end
                for stem in stems
                for end in ("", ".0", "/0")
                if not end or not name[len(stem) + 1 :][:1].isdigit()
            )
            outer = (self._slot_named[it] for it in names if it in self._slot_named)
            return next(
                (self.tensor_of[other] for other in outer if other > slot or not self.is_ordered), None
            )
        group = self.groups.get(parent, []) if (parent := self.calls[call].parent) >= 0 else []
        return next((self.tensor_of[other] for other in group if self.slots[other].role == Role.OUTPUT), None)

    def group_of(self, index: int) -> int | str:
        """Its call. In a set: the module of a weight, or the tuple or dict that an output is part of."""
        slot, name = self.slots[index], self.names[index]
        if slot.call >= 0:
            return slot.call
        stem = name[: max(name.rfind("."), name.rfind("/"), 0)]
        if self.is_checkpoint or name[len(stem) + 1 :].isdigit():
            return stem
        return f"{stem}/" if name[len(stem) :].startswith("/") else f"{name}."

    def weights_beside(self, slot: int) -> list[Tensor]:
        """Those of its call."""
        tensors = (self.tensor_of[other] for other in self.groups[self.group_of(slot)])
        return [tensor for tensor in tensors if tensor.kind.is_weight]

    def is_weight_gradient(self, index: int) -> bool:
        call = self.slots[index].call
        return call >= 0 and bool(self.calls[call].traits & PARAMETER_GRADIENTS)

    def _plain_name(self, slot: Slot) -> str:
        return slot.name if slot.call >= 0 else without_file(slot.name, slot.source)

    def _layers(self) -> list[Layer]:
        """A trace's names also number slots and calls, so only the module's path can give the layer."""
        paths = [
            self.calls[slot.call].module if slot.call >= 0 else name
            for slot, name in zip(self.slots, self.names, strict=True)
        ]
        # `dump` numbers a repeated name from its second time on.
        repeated = {path.partition("#")[0] for path in paths if "#" in path}
        paths = [_numbered(path, repeated) for path in paths] if repeated else paths
        distinct = list(dict.fromkeys(paths))
        layer_of = dict(zip(distinct, find_layers(distinct), strict=True))
        seen: defaultdict[tuple[str, str], int] = defaultdict(int)
        layers = []
        for slot, name, path in zip(self.slots, self.names, paths, strict=True):
            template, number = layer_of[path]
            self.name_templates.append(name.replace(path, template, 1))
            if slot.call >= 0:
                call = self.calls[slot.call]
                place = f"{'' if call.traits & MODULE else call.op} {slot.category} {slot.key}"
                seen[path, place] += 1
                template = f"{template} {place} {seen[path, place]}"
            layers.append(Layer(template, number))
        return layers

    def _find_returned(self) -> list[int]:
        """The output slots of the last module that no other called."""
        roots = [
            at for at, it in enumerate(self.calls) if it.parent < 0 and it.forward < 0 and it.traits & MODULE
        ]
        return [at for at, it in enumerate(self.slots) if [it.call] == roots[-1:] and it.role == Role.OUTPUT]

    def _find_tensors(self) -> dict[int, Tensor]:
        padding, returned = find_padding(self.block), set(self.returned)
        known: dict[object, Tensor] = {}
        tensor_of = {}
        for index, slot in enumerate(self.slots):
            if slot.array is None or slot.shape is None or 0 in slot.shape or slot.problem or slot.excuse:
                continue
            if not slot.shape and slot.call >= 0:  # in a trace, a single number pairs through its call
                continue
            if slot.dtype.startswith("complex") or not (is_float(slot.dtype) or is_integer(slot.dtype)):
                continue
            is_weight = self.is_checkpoint or slot.role == Role.PARAMETER
            # The recorder gives equal tensors one number, but two weights of all ones are still two.
            is_shared = slot.tensor >= 0 and not is_weight and not self.is_weight_gradient(index)
            key = (slot.tensor, slot.gradient) if is_shared and index not in returned else index
            if key not in known:
                kind = Kind(is_weight, slot.gradient, is_float(slot.dtype))
                array = slot.array if slot.shape else reshape(slot.array, (1,))
                known[key] = Tensor([], array, slot.shape or (1,), slot.dtype, kind, padding.get(index))
            tensor_of[index] = known[key]
            known[key].slots.append(index)
        return tensor_of

    def _has_file_order(self) -> bool:
        in_one_file = len({slot.source for slot in self.slots}) == 1
        return in_one_file and not is_sorted(tuple(slot.name for slot in self.slots))

    def _likely_turn(self, index: int) -> tuple[int, int]:
        """Embeddings come first, then the numbered layers, then all else, and last the head."""
        if (number := self.layers[index].number) is not None:
            return 1, number
        if names_output(self.names[index]):
            return 3, 0
        return 0 if FIRST_OF_A_MODEL.search(self.names[index]) else 2, 0


def _numbered(name: str, repeated: set[str]) -> str:
    stem, slash, item = name.partition("/")
    return f"{name}#1" if name in repeated else f"{stem}#1{slash}{item}" if stem in repeated else name
