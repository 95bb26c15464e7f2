"""The tensor logs of llama-eval-callback and llama-debug, and of the PyTorch hooks that imitate them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from probe_tui.parsers.containers import container_by_content, container_by_ending
from probe_tui.parsers.errors import DumpError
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
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Slots
from probe_tui.parsers.text import read_head

_LOOK_AT_FILE = 1 << 22  # with --verbose, loading a large model fills a megabyte
_LOOK_IN_FOLDER = 1 << 20
_MAX_FILES = 16
_ENDINGS = (".log", ".txt", ".out", ".gz")


@dataclass
class LogFile(Source):
    path: Path

    @property
    def label(self) -> str:
        return self.path.name

    def files(self) -> list[Path]:
        return [self.path]

    def read(self) -> Iterator[Block]:
        log = read_log(self.path)
        if not log.passes and not log.problem:
            raise DumpError("it ends during the warm-up, before the prompt's first tensor")
        notices = list(self._notices(log))
        for step, nodes in enumerate(log.passes):
            block = replace(self._block(log, nodes), settings=as_excerpt(log.metadata))
            if log.problem and nodes is log.passes[-1]:
                block = block.with_more(list(damaged_file(self.label, self.label, log.problem)))
            yield replace(block, step=step if len(log.passes) > 1 else None, notices=[] if step else notices)
        if not log.passes:
            yield Block(None, None, damaged_file(self.label, self.label, log.problem))

    def _block(self, log: Log, nodes: list[Node]) -> Block:
        if not nodes[0].heading.op:
            slots, calls = hook_trace(nodes, self.label)
            return Block(None, None, Slots.of(slots), Calls.of(calls), tool="llama.cpp's hooks")
        weights, tokens = Weights(log.weight_types), log.tokens * (len(log.passes) == 1)
        slots, calls = graph_trace(nodes, tokens, weights, self.label)
        restore = AsModules(nodes, tokens, weights, log.metadata.get(ARCHITECTURE, ""), self.label)
        return Block(None, None, Slots.of(slots), Calls.of(calls), tool="llama.cpp", restore=restore)

    def _notices(self, log: Log) -> Iterator[str]:
        if not log.passes:
            return
        names = [node.heading.name for node in log.passes[-1]]
        is_graph = bool(log.passes[-1][0].heading.op)
        # A filter leaves out the first node too, and then the end may be meant.
        lacks_result = names[0] in ("embd", "inp_embd") and not any(
            n.startswith("result_") for n in names[-8:]
        )
        if log.is_cut or lacks_result:
            cause = "; llama.cpp can exit before its log is written, so run it again" * is_graph
            yield FirstLineNotice(f"{self.label} breaks off at {names[-1][:64]}{cause}")
        if log.stray_lines:
            yield LossNotice(
                f"{self.label}: line {first_of(log.stray_lines)} ends a tensor whose name is garbled"
            )
        if is_graph and (coarsest := Weights(log.weight_types).coarsest):
            yield FirstLineNotice(
                f"has {coarsest} weights, whose error can hide a fault; try an F16 conversion"
            )
        elif is_graph and not log.weight_types:
            yield f"{self.label} is judged as F16. For another type, log with --verbose, which names it"
        if is_graph and len(log.passes) > 1:
            yield f"{self.label}: {len(log.passes)} batches, read as steps; -b and -ub can make one of them"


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
