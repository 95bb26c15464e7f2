"""The runners, iterations and tensors that a file of `--save-outputs` or `--save-inputs` lists."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.polygraphy.payloads import Payload
from probe_tui.parsers.layouts.polygraphy.skeleton import payload_of, read_skeleton

_COUNT_AND_TIME = re.compile(r"-N\d+-\d.*")


class Iteration(NamedTuple):
    tensors: tuple[tuple[str, Payload | None], ...]  # None for a value that is no array
    damage: str = ""  # why more may be missing


class Runner(NamedTuple):
    name: str
    iterations: list[Iteration]


def read_runners(path: Path) -> list[Runner]:
    """At least one, each with an iteration. A file of inputs is one runner without a name."""
    content, damage = read_skeleton(path)
    if isinstance(content, list):
        content = {"lst": [["", [{"outputs": feed} for feed in content]]]}
    entries = content.get("lst") if isinstance(content, dict) else None
    runners = [_runner(entry) for entry in entries] if isinstance(entries, list) else []
    if not runners:
        raise DumpError(damage or "holds no results of a runner")
    if damage:
        runners[-1].iterations[-1] = runners[-1].iterations[-1]._replace(damage=damage)
    return runners


def _runner(entry: Any) -> Runner:
    match entry:
        case [str(name), [_, *_] as iterations]:
            return Runner(_COUNT_AND_TIME.sub("", name), list(map(_iteration, iterations)))
    return Runner("", [Iteration((), "a runner has no iterations")])


def _iteration(entry: Any) -> Iteration:
    outputs = entry.get("outputs") if isinstance(entry, dict) else None
    if not isinstance(outputs, dict) or not outputs:
        return Iteration((), "an iteration has no outputs")
    return Iteration(tuple(found for name, value in outputs.items() for found in _arrays(name, value)))


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Payload | None]]:
    if isinstance(value, dict) and "values" in value:
        value = value["values"]
    if isinstance(value, list) and all(map(payload_of, value)):  # an ONNX sequence
        yield from ((f"{name}[{at}]", payload_of(item)) for at, item in enumerate(value))
    else:
        yield name, payload_of(value)
