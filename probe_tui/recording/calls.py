"""The calls of a step, and their order and names in the trace."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class RecordedCall:
    kind: str  # module, op, saved or compiled; in the update phase scaler, clip, update, optimizer or buffers
    op: str  # a module's class, an op's name, or the name of a saved value
    module: str
    phase: str = "forward"  # or backward, parameters_grad or update
    parent: "RecordedCall | None" = None  # a forward call, in every phase
    forward: "RecordedCall | None" = None
    content: dict[str, Any] = field(default_factory=dict)  # further fields of its entry in the trace
    name: str = ""
    number: int = 0
    repeats: "RecordedCall | None" = None  # the earlier call that this one recomputed, bit for bit
    backward: "RecordedCall | None" = None  # the latest
    backward_count: int = 0

    @property
    def stem(self) -> str:
        return ".".join(filter(None, ("Module", self.module, self.op))) if self.kind == "module" else self.op


class CallList:
    """In the order in which they ended, which has causes before their effects."""

    def __init__(self) -> None:
        self._parents: dict[RecordedCall, RecordedCall | None] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._by_content: dict[str, list[RecordedCall]] = {}
        self._unindexed: list[RecordedCall] = []

    def __bool__(self) -> bool:
        return any(call.kind != "compiled" for call in self._parents)

    def add(self, call: RecordedCall) -> None:
        """A forward call or a saved value."""
        number = call.number = self._counts[call.kind, call.stem]
        self._counts[call.kind, call.stem] += 1
        endings = {"module": f"forward.{number}", "op": f"{number}.forward", "saved": str(number)}
        call.name = f"{'Saved.' if call.kind == 'saved' else ''}{call.stem}.{endings[call.kind]}"
        self._parents[call] = call.parent
        self._unindexed.append(call)

    def add_named(self, call: RecordedCall) -> None:
        self._parents[call] = call.parent

    def add_recomputed(self, call: RecordedCall) -> RecordedCall:
        """The call that checkpointing has just repeated. If the values differ, this is a new call."""
        for earlier in self._unindexed:
            self._by_content.setdefault(_content_key(earlier), []).append(earlier)
        self._unindexed.clear()
        if equals := self._by_content.get(_content_key(call)):
            call.repeats = equals.pop() if len(equals) > 1 else equals[0]
            return call.repeats
        self.add(call)
        return call

    def new_backward(self, forward: RecordedCall) -> RecordedCall:
        number = forward.number
        name = forward.stem + (f".backward.{number}" if forward.kind == "module" else f".{number}.backward")
        forward.backward_count += 1
        if forward.backward_count > 1:
            name += f".pass{forward.backward_count}"
        forward.backward = RecordedCall(
            forward.kind, forward.op, forward.module, "backward", forward.parent, forward, name=name
        )
        return forward.backward

    def touch(self, call: RecordedCall) -> None:
        """A gradient has come: its call moves to the end, followed by those around it."""
        around = _listed(call.parent)
        while around is not None and around.backward is None:
            around = _listed(around.parent)
        parent = around.backward if around is not None else None
        self._parents.pop(call, None)
        self._parents[call] = parent
        if parent is not None:
            self.touch(parent)

    def entries(self) -> list[dict[str, Any]]:
        index: dict[RecordedCall | None, int] = {call: number for number, call in enumerate(self._parents)}
        entries = []
        for call, parent in self._parents.items():
            entry: dict[str, Any] = {"name": call.name, "kind": call.kind, "phase": call.phase, "op": call.op}
            links = {"parent": _listed(parent), "forward": _listed(call.forward)}
            entry |= {link: index[other] for link, other in links.items() if other in index}
            entries.append(entry | {"module": call.module} | call.content)
        return entries


def _listed(call: RecordedCall | None) -> RecordedCall | None:
    """What stands for a call in the trace. One that raised or was not seen gives way to its parent."""
    while call is not None and not call.name:
        call = call.repeats or call.parent
    return call


def _content_key(call: RecordedCall) -> str:
    return repr([call.stem, *map(call.content.get, ("input", "kwargs", "output"))])
