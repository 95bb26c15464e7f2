"""The layers that `do_prune_layers` drops from the tree. With `use_repr=False` their files remain."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from probe_tui.parsers.containers.limits import MAX_NESTING
from probe_tui.parsers.files import natural_key
from probe_tui.parsers.layouts.hf_debugger.tensors import StoredFile
from probe_tui.parsers.layouts.hf_debugger.tree import Node

ENDING = ".safetensors"
_FILE = re.compile(r"(.*?)_(?:inputs_(args|kwargs)_(.+)|outputs(?:_(.+))?)")
_LAYER = re.compile(r"(.*)\.([0-9]{1,6})")
_INDEX = re.compile(r"_(?=[0-9]+(?:_[0-9]+)*$)")


def _ends(root: Node) -> Iterator[tuple[Node, Node, Node]]:
    """Each module in which only a first and a last layer are left, with those two."""
    for node in root.walk():
        layers = [child for child in node.children if child.children and _LAYER.fullmatch(child.path)]
        if len(layers) == 2:
            yield node, layers[0], layers[1]


def missing_layers(root: Node) -> Iterator[str]:
    """Such as `model.layers.1 to 30`."""
    for _, first, last in _ends(root):
        (ours, _, low), (theirs, _, high) = first.path.rpartition("."), last.path.rpartition(".")
        start, stop = int(low) + 1 if ours == theirs else 0, int(high) - 1
        if start <= stop:
            yield f"{theirs}.{start}" + f" to {stop}" * (start < stop)


def restore(root: Node, model: str, files: Iterable[str]) -> list[str]:
    """Put these files, which the tree does not name, into it. Gives the modules whose order is a guess."""
    stored: defaultdict[str, list[tuple[str, StoredFile]]] = defaultdict(list)
    for file in sorted(files, key=natural_key):
        found = _FILE.fullmatch(file.removesuffix(ENDING), len(model)) if file.startswith(model) else None
        if found and found[1][:1] in ("", ".") and found[1].count(".") < MAX_NESTING:
            stored[found[1][1:]].append((_key(found), StoredFile(file)))
    root.entries += [entry for entry in stored.pop("", ()) if entry[0].startswith("output")]
    known = {node.path for node in root.walk()}
    guessed = []
    for parent, first, last in list(_ends(root)):
        layers = [path for path in stored if _lies_between(path, first, last, known)]
        layers.sort(key=lambda path: (_list_of(path) != _list_of(first.path), natural_key(path)))
        at = next(at for at, child in enumerate(parent.children) if child is first) + 1
        for place, top in enumerate(layers, at):
            inner = {
                path.removeprefix(top): stored[path] for path in stored if f"{path}.".startswith(f"{top}.")
            }
            # The layer that is most like it shows in which order its modules are called.
            turns = max(map(_turns, (first, last)), key=lambda turns: len(turns.keys() & inner.keys()))
            parent.children.insert(place, _layer(top, inner, turns))
            guessed += [top + path for path in inner if path not in turns]
    return guessed


def _key(file: re.Match[str]) -> str:
    """`kwargs_position_embeddings_1` is `kwargs.position_embeddings.1`."""
    if file[2]:
        return f"{'input' if file[2] == 'args' else 'kwargs'}.{_INDEX.sub('.', file[3])}"
    rest = _INDEX.sub(".", file[4] or "0")
    return f"output.{rest}" if rest[0].isdigit() else f"output.0.{rest}"


def _turns(layer: Node) -> dict[str, list[float]]:
    """When each module in a layer was called, by the rest of its path."""
    turns: dict[str, list[float]] = {}
    for at, node in enumerate(layer.walk()):
        turns.setdefault(node.path.removeprefix(layer.path), []).append(at)
    return turns


def _list_of(path: str) -> str:
    return path.rpartition(".")[0]


def _lies_between(path: str, first: Node, last: Node, known: set[str]) -> bool:
    """A file beyond the last layer is left from an earlier run with more layers."""
    found, lists = _LAYER.fullmatch(path), (_list_of(first.path), _list_of(last.path))
    if not found or path in known or found[1] not in lists:
        return False
    return found[1] != lists[1] or natural_key(path) < natural_key(last.path)


def _layer(top: str, inner: dict[str, list[tuple[str, StoredFile]]], turns: dict[str, list[float]]) -> Node:
    nodes = {
        path: Node(top + path, sorted(entries, key=lambda entry: entry[0].startswith("output")))
        for path, entries in inner.items()
    }
    calls = [
        (turn, natural_key(path), path) for path in inner if path for turn in turns.get(path, [math.inf])
    ]
    for turn, _, path in sorted(calls):
        outer = _list_of(path)
        while outer not in nodes:
            outer = _list_of(outer)
        # The files are those of a module's last call.
        is_last = turn == turns.get(path, [turn])[-1]
        nodes[outer].children.append(nodes[path] if is_last else Node(top + path))
    return nodes[""]
