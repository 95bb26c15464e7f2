"""What an entry's name says about its call."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from probe_tui.parsers.model.calls import MODULE, PARAMETER_GRADIENTS
from probe_tui.parsers.model.ops import describe_api

_MODULE = re.compile(r"(?:Module|Cell)\.(.+)\.(forward|backward|parameters_grad)")
_NUMBERED_GRADIENTS = re.compile(r"(.+\.parameters_grad\.)([0-9]{1,18})")


@dataclass(frozen=True, eq=False)
class Callee:
    """What all calls of one module or API, in one direction, have in common."""

    op: str
    direction: str  # forward, backward, parameters_grad, or empty in a name of unknown form
    signature: str
    traits: int = 0
    module: str = ""  # the path, if it is a module


def restart_gradient_numbers(names: Iterable[str]) -> list[str]:
    """Counts each module's `parameters_grad` from 0. Version 26.0 goes on counting from step to step."""
    renumbered = list(names)
    numbers: dict[str, list[tuple[int, int]]] = {}
    for at, name in enumerate(renumbered):
        if ".parameters_grad." in name and (match := _NUMBERED_GRADIENTS.fullmatch(name)):
            numbers.setdefault(match[1], []).append((int(match[2]), at))
    for stem, found in numbers.items():
        first = min(found)[0]
        for number, at in found:
            renumbered[at] = f"{stem}{number - first}"
    return renumbered


def parse_name(name: str) -> tuple[Callee, str]:
    """What was called, and the name of the forward call."""
    stem, _, last = name.rpartition(".")
    if name.startswith(("Module.", "Cell.")):
        counted, number = (stem, last) if last.isdecimal() else (name, "0")
        if module := _parse_module(counted):
            return module[0], module[1] + number
    if last not in ("forward", "backward"):
        return Callee(name, "", name), name
    return _api(stem.rpartition(".")[0], last), name if last == "forward" else f"{stem}.forward"


@lru_cache(maxsize=1 << 16)
def _parse_module(name: str) -> tuple[Callee, str] | None:
    """From a name without its number. Also gives the forward call's name, up to the number."""
    if not (match := _MODULE.fullmatch(name)):
        return None
    path, _, class_name = match[1].rpartition(".")
    callee = _callee(class_name, match[2], f"Module.{path}.", MODULE, path)
    return callee, f"{name[: match.start(2)]}forward."


@lru_cache(maxsize=1 << 16)
def _api(op: str, direction: str) -> Callee:
    return _callee(op, direction, *describe_api(op))


def _callee(op: str, direction: str, signature: str, traits: int, module: str = "") -> Callee:
    if direction != "forward":
        signature += f" {direction}"
    return Callee(
        op, direction, signature, traits | PARAMETER_GRADIENTS * (direction == "parameters_grad"), module
    )
