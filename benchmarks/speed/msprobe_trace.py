"""Grows the real one-block trace of the sample dump into one of many layers and micro-batches."""

import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

SAMPLE = Path(__file__).resolve().parents[2] / "sample_dumps/run_a/step0/rank0"

_API = re.compile(r"(?P<op>.+)\.(?P<number>\d+)\.(?P<direction>forward|backward)")
_BLOCK = "Module.blocks.0."
_WIDENING = 64  # of every axis but the batch and the heads


@dataclass(frozen=True)
class Tensor:
    entry: dict[str, Any]  # its object in dump.json
    sample: dict[str, Any]  # the real one that it was made from
    identity: int  # shared by the copies of a tensor under API and module names


@dataclass
class Trace:
    data: dict[str, Any] = field(default_factory=dict)
    stack: dict[str, Any] = field(default_factory=dict)
    construct: dict[str, str | None] = field(default_factory=dict)
    tensors: list[Tensor] = field(default_factory=list)


@dataclass(frozen=True)
class Model:
    layers: int
    micro_batches: int = 1
    modules: bool = True  # without them, no call has a name that is unique
    dropped_share: float = 0.0  # of the calls, drawn for each side on its own


def grow(model: Model, side: str) -> Trace:
    sample, stacks, parents = (_load(name) for name in ("dump", "stack", "construct"))
    stack_of = {name: key for key, (names, _) in stacks.items() for name in names}
    trace = Trace(stack={key: [[], frames] for key, (_, frames) in stacks.items()})
    identities: dict[tuple[Any, ...], int] = {}

    def copy(value: Any, place: tuple[int, int]) -> Any:
        if isinstance(value, list):
            return [copy(item, place) for item in value]
        if not isinstance(value, dict):
            return value
        if "data_name" not in value:
            return {key: copy(item, place) for key, item in value.items()}
        entry = {**value, "shape": [size * _WIDENING if size > 2 else size for size in value["shape"]]}
        del entry["data_name"]
        key = (*place, value["Max"], value["Min"], value["Norm"], *value["shape"])
        trace.tensors.append(Tensor(entry, value, identities.setdefault(key, len(identities))))
        return entry

    for name, new_name, batch, layer in _calls(model, side, list(sample["data"]), parents):
        trace.data[new_name] = copy(sample["data"][name], (batch, layer))
        if name in stack_of:
            trace.stack[stack_of[name]][0].append(new_name)
        if model.modules and name in parents:
            trace.construct[new_name] = parents[name] and _module_name(parents[name], batch, layer)
    trace.stack = {key: item for key, item in trace.stack.items() if item[0]}
    return trace


def _calls(
    model: Model, side: str, names: list[str], parents: dict[str, str | None]
) -> Iterator[tuple[str, str, int, int]]:
    """In order of completion: the sample's name, the new name, the micro-batch and the layer."""

    def is_in_block(name: str) -> bool:
        forward = name.replace(".backward", ".forward")
        return name.startswith(_BLOCK) or (parents.get(forward) or "").startswith(_BLOCK)

    stretches = [(inside, list(group)) for inside, group in groupby(names, is_in_block)]
    chance = random.Random(side)
    counts: Counter[str] = Counter()
    for batch in range(model.micro_batches):
        numbers: dict[tuple[str, str, int], int] = {}
        for inside, stretch in stretches:
            layers = range(model.layers if inside else 1)
            for layer in reversed(layers) if "backward" in stretch[0] else layers:
                for name in stretch:
                    if name.startswith("Module."):
                        if model.modules:
                            yield name, _module_name(name, batch, layer), batch, layer
                        continue
                    op, number, direction = _API.findall(name)[0]
                    if direction == "forward" and chance.random() >= model.dropped_share:
                        numbers[op, number, layer] = counts[op]
                        counts[op] += 1
                    if (op, number, layer) in numbers:
                        yield name, f"{op}.{numbers[op, number, layer]}.{direction}", batch, layer


def _module_name(name: str, batch: int, layer: int) -> str:
    return f"{name.replace(_BLOCK, f'Module.blocks.{layer}.').rpartition('.')[0]}.{batch}"


def _load(name: str) -> dict[str, Any]:
    return json.loads((SAMPLE / f"{name}.json").read_text())
