"""The tensor logs of llama-eval-callback and llama-debug, and of the PyTorch hooks that imitate them."""

from contextlib import suppress
from pathlib import Path

from probe_tui.parsers.containers import container_by_content, container_by_ending
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries
from probe_tui.parsers.ggml.folders import holds_arrays
from probe_tui.parsers.layouts.llama_cpp.nodes import parse_heading
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.text import read_head

_LOOK_AT_FILE = 1 << 22  # with --verbose, loading a large model fills a megabyte
_LOOK_IN_FOLDER = 1 << 20
_MAX_FILES = 16
_ENDINGS = (".log", ".txt", ".out", ".gz")


def find_run(path: Path) -> Run | None:
    if not path.is_dir():
        return _open(path, path) if _is_log(path, _LOOK_AT_FILE) else None
    names = [entry.name for entry in entries(path) if entry.name.lower().endswith(_ENDINGS)]
    logs = [name for name in names[:_MAX_FILES] if is_tensor_log(path / name)]
    if not logs or holds_arrays(path):
        return None
    if len(logs) > 1:
        raise DumpError(f"holds several llama.cpp logs; give one: {first_of(logs, 4)}")
    return _open(path, path / logs[0])


def _open(path: Path, log: Path) -> Run:
    from probe_tui.parsers.layouts.llama_cpp.log_file import LogFile  # not for other dumps

    return Run(path, "llama_cpp", [LogFile(None, None, log)])


def is_tensor_log(path: Path) -> bool:
    return _is_log(path, _LOOK_IN_FOLDER)


def _is_log(path: Path, chars: int) -> bool:
    with suppress(DumpError, OSError):
        if not (container_by_ending(path.name) or container_by_content(path)):
            head = read_head(path, chars)
            return " = (" in head and any(map(parse_heading, head.split("\n")))
    return False


FORMAT = Format("llama_cpp", "1", find_run, is_tensor_log=is_tensor_log)
