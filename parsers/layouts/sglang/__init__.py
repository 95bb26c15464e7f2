"""SGLang's two dumps: the files of its dumper, and a file for each forward pass."""

from pathlib import Path

from probe_tui.parsers.files import is_folder, unsorted_entries
from probe_tui.parsers.layouts.sglang.dumper import DumpedValue, dumper_run
from probe_tui.parsers.layouts.sglang.file_names import FILE_NAME, parse_file_name
from probe_tui.parsers.layouts.sglang.passes import PROCESS, passes_run
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run


def find_run(path: Path) -> Run | None:
    if not path.is_dir():
        return Run(path, "sglang", [DumpedValue(None, None, path)]) if parse_file_name(path.name) else None
    if PROCESS.fullmatch(path.resolve().name):
        return passes_run(path, [""])
    found = unsorted_entries(path)
    if listed := list(filter(None, (parse_file_name(entry.name) for entry in found))):
        return dumper_run(path, listed)
    return passes_run(path, sorted(it.name for it in found if PROCESS.fullmatch(it.name) and is_folder(it)))


FORMAT = Format("sglang", "1", find_run, key_file=FILE_NAME)
