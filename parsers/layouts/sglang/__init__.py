"""SGLang's two dumps: the files of its dumper, and a file for each forward pass."""

from pathlib import Path

from probe_tui.parsers.files import is_folder, unsorted_entries
from probe_tui.parsers.layouts.sglang.file_names import FILE_NAME, PROCESS, parse_file_name
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run


def find_run(path: Path) -> Run | None:
    """The readers are imported only for a dump of theirs."""
    if not path.is_dir():
        if not parse_file_name(path.name):
            return None
        from probe_tui.parsers.layouts.sglang.dumper import DumpedValue

        return Run(path, "sglang", [DumpedValue(None, None, path)])
    folders = [""]
    if not PROCESS.fullmatch(path.resolve().name):
        found = unsorted_entries(path)
        if listed := list(filter(None, (parse_file_name(entry.name) for entry in found))):
            from probe_tui.parsers.layouts.sglang.dumper import dumper_run

            return dumper_run(path, listed)
        folders = sorted(it.name for it in found if PROCESS.fullmatch(it.name) and is_folder(it))
    if not folders:
        return None
    from probe_tui.parsers.layouts.sglang.passes import passes_run

    return passes_run(path, folders)


FORMAT = Format("sglang", "1", find_run, key_file=FILE_NAME)
