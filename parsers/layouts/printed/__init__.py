"""Logs of `print(name, tensor)`, from torch or NumPy, among any other text."""

from pathlib import Path

from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run


def find_run(path: Path) -> Run | None:
    from probe_tui.parsers.layouts.printed import logs  # a folder of arrays needs none of it

    return logs.find_run(path)


def is_tensor_log(path: Path) -> bool:
    from probe_tui.parsers.layouts.printed import logs

    return logs.is_tensor_log(path)


FORMAT = Format("printed", "1", find_run, is_tensor_log=is_tensor_log)
