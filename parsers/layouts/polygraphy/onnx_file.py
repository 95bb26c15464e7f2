"""The nodes of an `.onnx` file. Its weights are stepped over."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from probe_tui.parsers.containers.limits import MAX_ENTRIES, MAX_NESTING
from probe_tui.parsers.containers.protobuf import fields_in_file
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary
from probe_tui.parsers.layouts.polygraphy.names import scopes_in
from probe_tui.parsers.model.calls import ROUNDS_TO_BF16, ROUNDS_TO_FP16
from probe_tui.parsers.model.graphs import GRAPH_INPUT, Graph, Node
from probe_tui.parsers.model.ops import ONNX_PREFIX

MAX_TEXT_BYTES = 1 << 16  # of a name, or of a node's scopes

# Field numbers, from onnx.proto.
_MODEL_GRAPH = 7
_NODE, _INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 5, 11, 12
_INPUT, _OUTPUT, _NAME, _OP_TYPE, _ATTRIBUTE, _METADATA = 1, 2, 3, 4, 5, 9
_VALUE_NAME, _DATA_TYPE, _TENSOR_NAME, _SUBGRAPH, _KEY, _VALUE = 1, 2, 8, 6, 1, 2
_ROUNDING = {10: ROUNDS_TO_FP16, 16: ROUNDS_TO_BF16}  # by data type

_SCOPES_KEY = "pkg.torch.onnx.name_scopes"  # `['', 'blocks.0', 'blocks.0.qkv', 'linear']`
_QUOTED = re.compile(r"'([^']*)'")
_BRANCHING = frozenset(("If", "Loop", "Scan"))
_CONSTANT = f"{ONNX_PREFIX}Constant"


def read_graph(path: Path) -> Graph:
    with open_binary(path) as stream:
        if stream.read(23) == b"version https://git-lfs":
            raise DumpError("a Git LFS pointer, not the model")
        reader = _Reader(stream)
        graphs = reader.fields(slice(0, os.fstat(stream.fileno()).st_size)).get(_MODEL_GRAPH)
        if not graphs:
            raise DumpError("holds no ONNX graph")
        fields = reader.fields(graphs[-1])
        nodes = [reader.node(span) for span in fields.get(_NODE, ())]
        fed, results = (reader.names(fields, field, _VALUE_NAME) for field in (_GRAPH_INPUT, _GRAPH_OUTPUT))
        # Old files list their weights among the inputs.
        weights = set(reader.names(fields, _INITIALIZER, _TENSOR_NAME))
        types = {reader.data_type(span) for span in fields.get(_INITIALIZER, ())}
    inputs = [Node(GRAPH_INPUT, (), (name,)) for name in fed if name not in weights]
    nodes = _in_order([*inputs, *(node for node in nodes if node.op != _CONSTANT)])
    traits = sum(_ROUNDING.get(data_type, 0) for data_type in types)
    return Graph(nodes, results, has_edges=True, has_loose_paths=not reader.has_metadata, traits=traits)


class _Reader:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._nodes = 0
        self.has_metadata = False

    def fields(self, message: slice) -> dict[int, list[slice]]:
        fields: dict[int, list[slice]] = {}
        for number, span in fields_in_file(self._stream, message):
            if isinstance(span, slice):
                fields.setdefault(number, []).append(span)
        return fields

    def names(self, fields: dict[int, list[slice]], field: int, name_field: int) -> list[str]:
        return [self._text(self.fields(span), name_field) for span in fields.get(field, ())]

    def data_type(self, tensor: slice) -> int:
        numbers = (it for field, it in fields_in_file(self._stream, tensor) if field == _DATA_TYPE)
        return next((number for number in numbers if isinstance(number, int)), 0)

    def node(self, message: slice, depth: int = 0) -> Node:
        self._nodes += 1
        if self._nodes > MAX_ENTRIES or depth > MAX_NESTING:
            raise DumpError(f"more than {MAX_ENTRIES:,} nodes, or {MAX_NESTING} levels of them")
        fields = self.fields(message)
        op, inputs, outputs = (
            self._text(fields, _OP_TYPE),
            *(self._texts(fields, f) for f in (_INPUT, _OUTPUT)),
        )
        if op in _BRANCHING:  # its body uses outer tensors without declaring them
            inputs += [name for node in self._body(fields, depth + 1) for name in node.inputs]
        scopes = self._recorded_scopes(fields)
        if scopes is None:
            named = map(scopes_in, (self._text(fields, _NAME), *outputs))
            scopes = next((it for it in named if it is not None), None)
        return Node(ONNX_PREFIX + op, tuple(inputs), tuple(filter(None, outputs)), scopes)

    def _body(self, fields: dict[int, list[slice]], depth: int) -> Iterator[Node]:
        for attribute in fields.get(_ATTRIBUTE, ()):
            for graph in self.fields(attribute).get(_SUBGRAPH, ()):
                yield from (self.node(span, depth) for span in self.fields(graph).get(_NODE, ()))

    def _recorded_scopes(self, fields: dict[int, list[slice]]) -> tuple[str, ...] | None:
        for entry in map(self.fields, fields.get(_METADATA, ())):
            if self._text(entry, _KEY) == _SCOPES_KEY and (
                names := _QUOTED.findall(self._text(entry, _VALUE))
            ):
                self.has_metadata = True
                return tuple(filter(None, names[:-1]))[:MAX_NESTING]  # the last is the node's own
        return None

    def _text(self, fields: dict[int, list[slice]], field: int) -> str:
        return "".join(self._texts(fields, field)[-1:])

    def _texts(self, fields: dict[int, list[slice]], field: int) -> list[str]:
        texts = []
        for span in fields.get(field, ()):
            if span.stop - span.start > MAX_TEXT_BYTES:
                raise DumpError(f"a name is longer than {MAX_TEXT_BYTES:,} bytes")
            self._stream.seek(span.start)
            texts.append(self._stream.read(span.stop - span.start).decode(errors="replace"))
        return texts


def _in_order(nodes: list[Node]) -> list[Node]:
    """The file's order, but each node after those that feed it. Only computed tensors stay inputs."""
    maker = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    if len(maker) != sum(len(node.outputs) for node in nodes):
        raise DumpError("two nodes make a tensor of one name")
    ordered: list[Node] = []
    is_placed: dict[int, bool] = {}  # False while it waits for its inputs
    stack = list(reversed(range(len(nodes))))
    while stack:
        node = nodes[at := stack.pop()]
        inputs = tuple(filter(maker.__contains__, node.inputs))
        if at not in is_placed:
            is_placed[at] = False
            if any(is_placed.get(maker[name]) is False for name in inputs):
                raise DumpError("its nodes form a loop")
            stack += [at, *(maker[name] for name in reversed(inputs) if maker[name] not in is_placed)]
        elif not is_placed[at]:
            is_placed[at] = True
            ordered.append(node._replace(inputs=inputs))
    return ordered
