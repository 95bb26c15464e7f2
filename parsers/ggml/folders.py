"""Whether a folder stands for the llama.cpp files in it."""

from contextlib import suppress
from pathlib import Path

from probe_tui.parsers.containers import container_by_content, container_by_ending
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries, is_folder

_MAX_FOLDERS = 256


def holds_arrays(root: Path) -> bool:
    """Array files come first: the converter writes into the checkpoint's folder, and logs land anywhere."""
    folders = [str(root)]
    for folder in folders:
        with suppress(OSError):
            for entry in entries(folder):
                if is_folder(entry):
                    folders += [entry.path] * (len(folders) < _MAX_FOLDERS)
                    continue
                with suppress(DumpError, OSError):
                    if container_by_ending(entry.name) or container_by_content(entry.path):
                        return True
    return False
