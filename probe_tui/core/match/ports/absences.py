"""Decides what a port may lack, and how much of it must pair for a pass."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from probe_tui.core.match.names import LAYER_MARK, names_buffer
from probe_tui.core.match.ports.matches import Matches
from probe_tui.core.match.ports.outputs import find_outputs
from probe_tui.core.match.ports.parts import Part, whole_part
from probe_tui.core.match.ports.samples import is_telling
from probe_tui.core.match.ports.tensors import Side, Tensor

_WEIGHT = re.compile(r"[./](?:weight|bias|kernel)$")  # among results, of which none shows that it is missing
_LEAST_SHARE = 1 / 3  # of the results must pair
_LEAST_RESULTS = 6  # fewer, and in no layers, are as likely the outputs of one function
_WHOLE_LAYER = 3  # tensors. One with fewer can be a ReLU in a Sequential, which a port need not show
_MANY_LAYERS = 6


def is_one_pass(side: Side) -> bool:
    """Whether each tensor was computed from those before it. In a set, they then share a batch."""
    if side.block.is_trace or side.block.ordered:
        return True
    batches = Counter(tensor.shape[0] for tensor in side.tensors if len(tensor.shape) > 1)
    has_layers = any(len(slots) > 1 for slots in side.slot_in_layer.values())
    has_batch = 2 * max(batches.values(), default=0) > len(side.tensors)
    return (
        not side.is_checkpoint
        and has_batch
        and (has_layers or (side.is_ordered and len(side.tensors) >= _LEAST_RESULTS))
    )


class Absences:
    def __init__(self, matches: Matches, named: Mapping[int, int]) -> None:
        self.matches, golden, test = matches, matches.golden, matches.test
        self._may_lack = is_one_pass(golden)
        self._faults: dict[Tensor, str] = {}
        if not self._may_lack:
            return
        if all(match.is_sound or match.is_refuted for match in matches):  # behind a fault, little may pair
            self._require_layers(named)
            self._require_enough()
        outputs = [] if test.block.lacks_output else find_outputs(golden)
        has_one_class = [call.op for call in golden.calls[-1:]] == [call.op for call in test.calls[-1:]]
        for output in outputs if has_one_class else outputs[:1]:  # another model may lack a second head
            if not self._is_paired(golden, output):
                self._faults[output] = "it is the model's output, and no output of the test pairs with it"
        has_gradients = [any(tensor.kind.is_gradient for tensor in side.tensors) for side in (golden, test)]
        for tensor in golden.tensors if has_gradients == [True, False] else ():
            if tensor.kind.is_gradient:
                self._faults[tensor] = "the test run has no backward pass"

    def require(self, tensor: Tensor, reason: str) -> None:
        self._faults[tensor] = reason

    def judge(self, side: Side, slot: int, gap: Part | None) -> tuple[bool, str]:
        """Whether a slot, or this part of it, fails for want of a partner; and a note."""
        tensor, name = side.tensor_of.get(slot), side.names[slot]
        if tensor in self._faults:
            return True, self._faults[tensor]
        if side.slots[slot].optional or names_buffer(name):
            return False, ""
        if gap and gap.cut and side is self.matches.test and not self.matches.samples.of(gap).any():
            return False, "padded with zeros"
        return not self._may_lack or (not side.block.is_trace and bool(_WEIGHT.search(name))), ""

    def _require_layers(self, named: Mapping[int, int]) -> None:
        """What a run shows in the other layers, it must show in this one."""
        golden = self.matches.golden
        stacks: defaultdict[str, defaultdict[int, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        for tensor in golden.results():
            template, number = golden.layers[tensor.slots[0]]
            if number is not None:
                stacks[template.partition(LAYER_MARK)[0]][number].append(tensor)
        for layers in stacks.values():
            lone = [it for it in layers.values() if not any(map(self.matches.touching, it))]
            is_odd_one = len(lone) == 1 and len(layers) >= _MANY_LAYERS
            for tensors in lone if len(lone) < len(layers) else ():
                if is_odd_one or len(tensors) >= _WHOLE_LAYER:
                    self._faults |= dict.fromkeys(tensors, "no tensor of its layer has a partner")
        for slots in golden.slot_in_layer.values() if not golden.block.is_trace else ():
            tensors = [golden.tensor_of[slot] for slot in slots.values() if slot in golden.tensor_of]
            by_name = [
                any(named.get(it.slots[0]) == match.test.slots[0] for match in self.matches.of(it))
                for it in tensors
            ]
            lone_ones = [it for it in tensors if not self.matches.touching(it)]
            if sum(by_name) >= max(len(lone_ones), 2):
                self._faults |= dict.fromkeys(lone_ones, "it has no partner, although the other layers' have")

    def _require_enough(self) -> None:
        """Of the run that shows less. The other may well show much more."""
        sides = self.matches.golden, self.matches.test
        counts = [self._distinct_results(side) for side in sides]
        if all(sum(paired.values()) < _LEAST_SHARE * len(paired) for paired in counts):
            reason = f"only {sum(counts[0].values()):,} of golden's {len(counts[0]):,} results have a partner"
            self._faults |= {it: reason for it in sides[0].results() if not self.matches.touching(it)}

    def _distinct_results(self, side: Side) -> dict[bytes, bool]:
        """Whether each is paired."""
        parts = [whole_part(side, tensor) for tensor in side.results()]
        self.matches.samples.read(parts)
        paired: dict[bytes, bool] = {}
        for part in parts:
            if is_telling(sample := self.matches.samples.of(part)):
                is_whole = self.matches.is_covered(side, part.tensor)
                paired[sample.tobytes()] = paired.get(sample.tobytes(), False) or is_whole
        return paired

    def _is_paired(self, side: Side, tensor: Tensor) -> bool:
        """Some of its tokens will do, but not some of its features."""
        found = self.matches.of(tensor)
        cuts = [match.golden.cut for match in found if match.golden.cut]
        has_all_features = all(cut.axis < len(tensor.shape) - 1 for cut in cuts)
        return bool(found) and (has_all_features or self.matches.is_covered(side, tensor))
