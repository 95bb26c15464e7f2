"""The hooks that record a backward pass. They only look: each returns None."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import RLock
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from probe_tui.recording import graph
from probe_tui.recording.calls import CallList, RecordedCall
from probe_tui.recording.frames import never_compiled
from probe_tui.recording.graph import Edge, GradientSlot
from probe_tui.recording.tensors import TensorTable, unobserved

Gradients = Sequence[Tensor | None]


class _User(NamedTuple):
    """The call under which a parameter's gradient is listed."""

    call: RecordedCall
    name: str
    owns: bool


class GradientHooks:
    """Those of one step."""

    def __init__(
        self, calls: CallList, table: TensorTable, lock: RLock, note_gradient: Callable[[], None]
    ) -> None:
        self._note_gradient = note_gradient
        self._calls = calls
        self._table = table
        self._lock = lock
        self._handles: list[RemovableHandle] = []
        self._passes: dict[RecordedCall, tuple[int, RecordedCall]] = {}
        self._sums: dict[tuple[RecordedCall, str], tuple[int, Tensor | None]] = {}
        self._users: dict[int, _User] = {}  # by parameter: the latest call of the first module to use it
        self._parameters: list[Tensor] = []  # keeps those ids taken
        self._arrivals: Counter[int] = Counter()
        self._parameter_calls: dict[str, RecordedCall] = {}
        self.gathered: dict[int, Tensor] = {}  # by a shard's id, the weight that gets its gradient

    def watch_call(
        self,
        call: RecordedCall,
        inputs: dict[Edge, GradientSlot],
        outputs: Mapping[str, Tensor],
        first_node: int,
    ) -> None:
        edges = graph.output_edges(outputs, first_node)
        returned = {edge: inputs[edge] for edge, _ in edges if edge in inputs}
        if call.kind == "op" and len(returned) == len(edges):
            return  # such as a cast that had nothing to do
        exits = graph.exits((edge for edge, _ in edges), inputs, first_node)
        # The gradient of an input that is returned as it is already holds every share.
        whole = {slot.path for slot in returned.values()}
        shares = Counter(slot.path for found in exits.values() for _, slot in found)
        for edge, slot in edges:
            hook = self._hook(self._arrive, call, edge[1], slot, returned.get(edge))
            self._handles.append(edge[0].register_prehook(hook))
        for node, found in exits.items():
            wanted = [(place, slot, shares[slot.path]) for place, slot in found if slot.path not in whole]
            self._handles.append(node.register_hook(self._hook(self._leave, call, wanted)))

    def watch_parameters(
        self, call: RecordedCall, own: Mapping[str, Tensor], borrowed: Mapping[str, Tensor]
    ) -> None:
        for name, held in {**borrowed, **own}.items():
            parameter = self.gathered.get(id(held), held)
            if not parameter.requires_grad:
                continue
            key, user = id(parameter), _User(call, name, name in own)
            if key not in self._users:
                self._parameters.append(parameter)
                hook = self._hook(self._reach_parameter, key)
                self._handles.append(parameter.register_hook(hook))  # type: ignore[no-untyped-call]
            earlier = self._users.setdefault(key, user)
            if (earlier.call.module, earlier.name) == (call.module, name) or user.owns > earlier.owns:
                self._users[key] = user

    def store_partial_sums(self) -> None:
        """Shares are missing where an output took no part in the loss."""
        for (backward, path), (_, total) in self._sums.items():
            self._store(backward, "output", path, total)
        self._sums.clear()

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles.clear()

    def _hook(self, method: Callable[..., None], *arguments: Any) -> Callable[..., None]:
        return partial(self._run_hook, partial(method, *arguments))

    @never_compiled
    def _run_hook(self, method: Callable[[Any], None], gradients: Any, *_: Any) -> None:
        with self._lock, unobserved():
            self._note_gradient()
            method(gradients)

    def _arrive(
        self,
        call: RecordedCall,
        place: int,
        slot: GradientSlot,
        source: GradientSlot | None,
        gradients: Gradients,
    ) -> None:
        if (gradient := _shaped(gradients[place], slot)) is None:
            return
        backward = self._backward_of(call)
        self._store(backward, "input", slot.path, gradient)
        if source is not None:
            self._store(backward, "output", source.path, gradient)
        self._calls.touch(backward)

    def _leave(
        self, call: RecordedCall, wanted: list[tuple[int, GradientSlot, int]], gradients: Gradients
    ) -> None:
        backward = self._backward_of(call)
        for place, slot, share_count in wanted:
            count, total = self._sums.pop((backward, slot.path), (0, None))
            if (share := _shaped(gradients[place], slot)) is not None:
                if total is not None:
                    total = share + total if total.is_sparse else total + share
                else:  # autograd may add to a share in place
                    total = share if share_count == 1 else share.clone()
            if count + 1 == share_count:
                self._store(backward, "output", slot.path, total)
            else:
                self._sums[backward, slot.path] = count + 1, total
        self._calls.touch(backward)

    def _reach_parameter(self, key: int, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        user, name, _ = self._users[key]
        call_name = f"{user.stem}.parameters_grad.{self._arrivals[key]}"
        self._arrivals[key] += 1
        new = RecordedCall(
            user.kind, user.op, user.module, "parameters_grad", user.parent, user, name=call_name
        )
        call = self._parameter_calls.setdefault(call_name, new)
        self._store(call, "output", name, gradient)
        self._calls.touch(call)

    def _backward_of(self, call: RecordedCall) -> RecordedCall:
        """A retained graph is walked again, and a reentrant checkpoint walks its part in an inner pass."""
        number = graph.backward_pass()
        if call not in self._passes or self._passes[call][0] != number:
            self._passes[call] = number, self._calls.new_backward(call)
        return self._passes[call][1]

    def _store(self, call: RecordedCall, side: str, path: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            # The gradient of `output.0` is the backward call's `input.0`, and the reverse.
            name = path if call.phase == "parameters_grad" else path.partition(".")[2]
            call.content.setdefault(side, {"dict": {}})["dict"][name] = {"tensor": self._table.add(gradient)}


def _shaped(gradient: Tensor | None, slot: GradientSlot) -> Tensor | None:
    if gradient is None:
        return None
    try:
        return gradient.detach() if slot.shape is None else gradient.detach().reshape(slot.shape)
    except RuntimeError:  # batched, as in a vectorised Jacobian; it is listed without values
        return gradient
