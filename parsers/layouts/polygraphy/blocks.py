"""One iteration as a trace, in the order of the graph that it belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import open_binary
from probe_tui.parsers.layouts.polygraphy.names import graph_from_names, unplaced_node
from probe_tui.parsers.layouts.polygraphy.onnx_file import read_graph
from probe_tui.parsers.layouts.polygraphy.payloads import open_payload
from probe_tui.parsers.layouts.polygraphy.results import Iteration
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.dtypes import name_of
from probe_tui.parsers.model.graphs import Graph, graph_trace
from probe_tui.parsers.model.notices import first_of, unreadable_notice
from probe_tui.parsers.model.runs import Source
from probe_tui.parsers.model.slots import Slot

_WITHOUT = "the order and the inputs of the tensors are not known"


class Listed(NamedTuple):
    """An iteration, and the file that holds it."""

    path: Path
    iteration: Iteration


@dataclass
class IterationSource(Source):
    outputs: Listed
    inputs: Listed | None
    models: tuple[Path, ...]  # the `.onnx` files that it may belong to
    weights: tuple[Path, ...]  # their external data, for which the tensors stand
    runner: str

    @property
    def label(self) -> str:
        return self.outputs.path.name

    def files(self) -> list[Path]:
        return [*(listed.path for listed in (self.outputs, self.inputs) if listed), *self.models]

    def covers(self) -> Iterator[str]:
        return map(str, (*self.files(), *self.weights))

    def read(self) -> list[Block]:
        made = dict(_slots(self.outputs))
        fed = {name: slot for name, slot in _slots(self.inputs) if name not in made} if self.inputs else {}
        notices: list[str] = []
        graph = _fitting_graph(self.models, list(fed), list(made), notices)
        tensors = fed | made
        slots, calls = graph_trace(graph, tensors, graph.edges(set(tensors)))
        for listed in (self.inputs, self.outputs):
            if listed and (damage := listed.iteration.damage):
                slots = slots.followed_by(damaged_file(listed.path.name, listed.path.name, damage))
        settings = {"runner": self.runner} if self.runner else {}
        return [
            Block(self.step, None, slots, calls, notices=notices, settings=settings, tool="onnx", graph=graph)
        ]


def _slots(listed: Listed) -> Iterator[tuple[str, Slot]]:
    if not listed.iteration.tensors:
        return
    with open_binary(listed.path) as stream:
        for name, payload in listed.iteration.tensors:
            slot = Slot(name, "forward", listed.path.name)
            try:
                if payload is None:
                    raise DumpError(listed.iteration.damage or "its value is no array")
                slot.array, header = open_payload(str(listed.path), stream.fileno(), payload)
                slot.shape, slot.dtype = header.shape, name_of(header.dtype)
            except DumpError as error:
                slot.problem = file_problem(error)
            yield name, slot


def _fitting_graph(models: Sequence[Path], fed: list[str], made: list[str], notices: list[str]) -> Graph:
    """The one that knows most of the names. A folder may also hold an fp16 copy, or another model."""
    graphs: dict[str, Graph] = {}
    for path in models if made else ():
        try:
            status = path.stat()
            graphs[path.name] = _cached_graph(path, status.st_mtime_ns, status.st_size)
        except (DumpError, OSError) as error:
            notices.append(unreadable_notice(path.name, error, "left out"))
    known = {file: {name for node in graph.nodes for name in node.outputs} for file, graph in graphs.items()}
    counts = {file: len(names.intersection(made)) for file, names in known.items()}
    best = [
        file for file, count in counts.items() if count == max(counts.values()) and 2 * count >= len(made)
    ]
    if not best:
        if graphs:
            notices.append(f"{first_of(list(graphs))}: not the graph of these outputs, so {_WITHOUT}")
        return graph_from_names(fed, made)
    graph = graphs[best[0]]
    others = [unplaced_node(name) for name in (*fed, *made) if name not in known[best[0]]]
    # Of models that fit alike, the one with the finest weights may have made these tensors.
    return replace(graph, nodes=[*graph.nodes, *others], traits=min(graphs[file].traits for file in best))


@lru_cache(maxsize=4)  # a worker reads many iterations of two runs
def _cached_graph(path: Path, _changed: int, _size: int) -> Graph:
    return read_graph(path)
