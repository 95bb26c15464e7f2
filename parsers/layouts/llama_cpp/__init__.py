"""The tensor logs of llama-eval-callback and llama-debug, and of the PyTorch hooks that imitate them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from probe_tui.parsers.containers import container_by_content, container_by_ending
from probe_tui.parsers.errors import DumpError, as_error
from probe_tui.parsers.files import entries
from probe_tui.parsers.ggml.folders import holds_arrays
from probe_tui.parsers.ggml.metadata import ARCHITECTURE, as_excerpt
from probe_tui.parsers.layouts.llama_cpp.graph import Weights, graph_trace
from probe_tui.parsers.layouts.llama_cpp.hooks import hook_trace
from probe_tui.parsers.layouts.llama_cpp.log import Log, read_log
from probe_tui.parsers.layouts.llama_cpp.modules import AsModules
from probe_tui.parsers.layouts.llama_cpp.nodes import Node, parse_heading
from probe_tui.parsers.model.blocks import Block, damaged_file
from probe_tui.parsers.model.calls import Calls
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import FirstLineNotice, LossNotice, first_of
from probe_tui.parsers.model.runs import FileSource, Run
from probe_tui.parsers.model.slots import Slots
from probe_tui.parsers.text import read_head

_LOOK_AT_FILE = 1 << 22  # with --verbose, loading a large model fills a megabyte
_LOOK_IN_FOLDER = 1 << 20
_MAX_FILES = 16
_ENDINGS = (".log", ".txt", ".out", ".gz")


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


def find_run(path: Path) -> Run | None:
    if not path.is_dir():
        return Run(path, "llama_cpp", [LogFile(None, None, path)]) if _is_log(path, _LOOK_AT_FILE) else None
    names = [entry.name for entry in entries(path) if entry.name.lower().endswith(_ENDINGS)]
    logs = [name for name in names[:_MAX_FILES] if is_tensor_log(path / name)]
    if not logs or holds_arrays(path):
        return None
    if len(logs) > 1:
        raise DumpError(f"holds several llama.cpp logs; give one: {first_of(logs, 4)}")
    return Run(path, "llama_cpp", [LogFile(None, None, path / logs[0])])


def is_tensor_log(path: Path) -> bool:
    return _is_log(path, _LOOK_IN_FOLDER)


def _is_log(path: Path, chars: int) -> bool:
    with suppress(DumpError, OSError):
        if not (container_by_ending(path.name) or container_by_content(path)):
            head = read_head(path, chars)
            return " = (" in head and any(map(parse_heading, head.split("\n")))
    return False


FORMAT = Format("llama_cpp", "1", find_run, is_tensor_log=is_tensor_log)
