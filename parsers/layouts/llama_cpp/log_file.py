"""Reads a log into a block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from probe_tui.parsers.errors import as_error
from probe_tui.parsers.ggml.metadata import ARCHITECTURE, as_excerpt
from probe_tui.parsers.layouts.llama_cpp.graph import Weights, graph_trace
from probe_tui.parsers.layouts.llama_cpp.hooks import hook_trace
from probe_tui.parsers.layouts.llama_cpp.log import Log, read_log
from probe_tui.parsers.layouts.llama_cpp.modules import AsModules
from probe_tui.parsers.layouts.llama_cpp.nodes import Node
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.notices import FirstLineNotice, LossNotice, first_of
from probe_tui.parsers.model.runs import FileSource
from probe_tui.parsers.model.slots import Slots


@dataclass
class LogFile(FileSource):
    def read(self) -> list[Block]:
        log = read_log(self.path)
        if not log.passes:
            raise as_error(log.problem or "it ends during the warm-up, before the prompt's first tensor")
        nodes = [node for batch in log.passes for node in batch]
        block = self._of_graph(log, nodes) if nodes[0].heading.op else self._of_hooks(nodes)
        if log.problem:
            block = block.with_more(list(damaged_file(self.label, self.label, log.problem)))
        notices = [*block.notices, *self._losses(log, nodes)]
        return [replace(block, notices=notices, settings=as_excerpt(log.metadata))]

    def _of_hooks(self, nodes: list[Node]) -> Block:
        slots, calls = hook_trace(nodes, self.label)
        return Block(None, None, Slots.of(slots), Calls.of(calls), tool="llama.cpp's hooks")

    def _of_graph(self, log: Log, nodes: list[Node]) -> Block:
        weights = Weights(log.weight_types | {node.heading.type.upper() for node in nodes})
        notices: list[str] = []
        if weights.coarsest:
            notices.append(
                FirstLineNotice(f"uses {weights.coarsest}, which can hide a fault that F16 would show")
            )
        elif not log.weight_types:
            notices.append(
                f"{self.label} is judged as F16. For another type, log with --verbose, which names it"
            )
        slots, calls = graph_trace(nodes, log.tokens, weights, self.label)
        architecture = log.metadata.get(ARCHITECTURE, "")
        restore = AsModules(nodes, log.tokens, weights, architecture, self.label, len(log.passes))
        return Block(
            None, None, Slots.of(slots), Calls.of(calls), notices=notices, tool="llama.cpp", restore=restore
        )

    def _losses(self, log: Log, nodes: list[Node]) -> Iterator[str]:
        first, last = nodes[0].heading, nodes[-1].heading
        # A filter that leaves out the first node may leave out the last too.
        is_unfiltered = first.name in ("embd", "inp_embd")
        has_result = any(node.heading.name.startswith("result_") for node in log.passes[-1])
        if log.is_cut or (is_unfiltered and not has_result):
            cause = "; llama.cpp can exit before its log is written, so run it again" * bool(first.op)
            yield FirstLineNotice(f"{self.label} breaks off at {last.name[:64]}{cause}")
        if log.stray_lines:
            yield LossNotice(
                f"{self.label}: line {first_of(log.stray_lines)} ends a tensor whose name is garbled"
            )
