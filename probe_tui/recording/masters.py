"""Tells which of the model's weights an optimizer's weight is, or is the fp32 master copy of."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from probe_tui.recording.modules import NamedWeight
from probe_tui.recording.subclasses import unwrapped

_NARROW = (torch.bfloat16, torch.float16)
_COMPARED = 64  # elements


class MasterWeights:
    def __init__(self) -> None:
        self._originals = WeakIdKeyDictionary()

    def original(self, weight: Tensor) -> Tensor:
        """The one that the backward pass gives a gradient."""
        found: NamedWeight | None = self._originals.get(weight)  # type: ignore[no-untyped-call]
        return weight if found is None else found.weight

    def paths(self, held: list[Tensor], of_model: Mapping[int, NamedWeight]) -> dict[int, str]:
        """By id, for those of an optimizer's weights that stand for one of the model's."""
        if strangers := [it for it in held if id(self.original(it)) not in of_model]:
            taken = {id(self.original(it)) for it in held}
            with suppress(RuntimeError, ValueError):  # a tensor that has no values to read
                self._match(strangers, (it for key, it in of_model.items() if key not in taken))
        return {id(it): named.path for it in held if (named := of_model.get(id(self.original(it))))}

    def _match(self, copies: list[Tensor], free: Iterable[NamedWeight]) -> None:
        """A master rounds to its weight. Of equal weights, such as zero biases, the gradient tells which."""
        by_values: dict[Hashable, list[NamedWeight]] = defaultdict(list)
        for named in free:
            if named.weight.dtype in _NARROW:
                by_values[_key(named.weight, named.weight.dtype)].append(named)
        for copy in (it for it in copies if by_values and it.dtype == torch.float32):
            if equal := next(filter(None, (by_values.get(_key(copy, dtype)) for dtype in _NARROW)), None):
                best = max(range(len(equal)), key=lambda at: _likeness(copy.grad, equal[at].weight.grad))
                self._originals[copy] = equal.pop(best)


def _start(tensor: Tensor) -> Tensor:
    return unwrapped(tensor).detach().flatten()[:_COMPARED].cpu()


def _key(weight: Tensor, dtype: torch.dtype) -> Hashable:
    return dtype, tuple(weight.shape), tuple(_start(weight).to(dtype).tolist())


def _likeness(first: Tensor | None, second: Tensor | None) -> float:
    if first is None or second is None:
        return 0.0
    ours, theirs = _start(first).double(), _start(second).double()
    return float((ours @ theirs / (ours.norm() * theirs.norm())).nan_to_num())
