"""Decides what a port may lack, and how much of it must pair for a pass."""

import re
from collections import Counter
from collections.abc import Iterable

from probe_tui.core.match.ports.matches import Ground, Match, Matches
from probe_tui.core.match.ports.parts import whole_part
from probe_tui.core.match.ports.samples import is_telling
from probe_tui.core.match.ports.tensors import RESULT, Side, Tensor
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.slots import Role

_WEIGHT = re.compile(r"[./](?:weight|bias|kernel)$")  # among results, of which none shows that it is missing
_LEAST_SHARE = 1 / 3  # of the results must pair
_LEAST_RESULTS = 6  # fewer, and in no layers, are as likely the outputs of one function
_SIDE_OUTPUT = re.compile(r"pooler|past_key|cache|attentions")
# They follow from the config, or count batches, so a converted checkpoint leaves them out.
_BUFFER = re.compile(r"(?:num_batches_tracked|inv_freq|position_ids|masked_bias)$")


def find_outputs(side: Side) -> list[Tensor]:
    """What the model returns, the main result first."""
    roots = [index for index, call in enumerate(side.calls) if call.parent < 0 and call.forward < 0]
    for call in reversed([index for index in roots if side.calls[index].traits & MODULE]):
        slots = [slot for slot in side.groups[call] if side.slots[slot].role == Role.OUTPUT]
        if outputs := [side.tensor_of[slot] for slot in slots if side.tensor_of[slot].kind == RESULT]:
            return outputs
    return [tensor for tensor in side.results() if not _SIDE_OUTPUT.search(side.names[tensor.slots[0]])][-1:]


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
    def __init__(self, matches: Matches, refuted: Iterable[Match]) -> None:
        self.matches, golden, test = matches, matches.golden, matches.test
        self._may_lack = is_one_pass(golden)
        self._notes = {
            match.golden.tensor: f"the test's {match.test.name} differs, but what follows agrees"
            for match in refuted
            if match.ground != Ground.ORDER and not matches.touching(match.test.tensor)
        }
        self._faults: dict[Tensor, str] = {}
        if not self._may_lack:
            return
        if all(match.is_sound for match in matches):  # behind a fault, little may be left to pair
            self._require_enough()
        outputs = find_outputs(golden)[:1]
        if outputs and not self._is_paired(golden, outputs[0]):
            self._faults[outputs[0]] = "it is the model's output, and no tensor of the test pairs with it"
        has_gradients = [any(tensor.kind.is_gradient for tensor in side.tensors) for side in (golden, test)]
        for tensor in golden.tensors if has_gradients == [True, False] else ():
            if tensor.kind.is_gradient:
                self._faults[tensor] = "the test run has no backward pass"

    def require(self, tensor: Tensor, reason: str) -> None:
        self._faults[tensor] = reason

    def judge(self, side: Side, slot: int) -> tuple[bool, str]:
        """Whether a slot without a partner fails, and a note."""
        tensor, name = side.tensor_of.get(slot), side.names[slot]
        if tensor in self._faults and not self.matches.touching(tensor):
            return True, self._faults[tensor]
        if side.slots[slot].optional or _BUFFER.search(name):
            return False, ""
        is_needed = not side.block.is_trace and bool(_WEIGHT.search(name))
        return not self._may_lack or is_needed, self._notes.get(tensor, "") if tensor else ""

    def _require_enough(self) -> None:
        """Of the run that shows less. The other may well show much more."""
        sides = self.matches.golden, self.matches.test
        counts = [self._distinct_results(side) for side in sides]
        if all(sum(paired.values()) < _LEAST_SHARE * len(paired) for paired in counts):
            reason = f"only {sum(counts[0].values()):,} of golden's {len(counts[0]):,} results have a partner"
            self._faults |= dict.fromkeys(sides[0].results(), reason)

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
