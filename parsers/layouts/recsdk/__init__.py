"""RecSDK's `precision_check` dumps: batches, sparse tables, dense checkpoints, losses and op files."""

import re
from pathlib import Path

from probe_tui.parsers.files import entries
from probe_tui.parsers.layouts.recsdk.names import FOLDERS, INFO_FILE
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run


def find_run(path: Path) -> Run | None:
    root = path.parent if path.name in (*FOLDERS, INFO_FILE) else path
    if not root.is_dir():
        return None
    present = {entry.name for entry in entries(root)}
    wanted = (path.name,) if path.name in FOLDERS else FOLDERS
    if present.isdisjoint(wanted):
        return None
    from probe_tui.parsers.layouts.recsdk.runs import list_run  # not for other dumps

    return list_run(path, root, wanted, present)


FORMAT = Format("recsdk", "1", find_run, key_file=re.compile(re.escape(INFO_FILE)), search_parents=True)
