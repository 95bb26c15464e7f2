"""What a package needs to add a format. Import these names from here, since their modules may move."""

from probe_tui.parsers.containers import StoredArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.blocks import Block
from probe_tui.parsers.model.calls import Call, Calls
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.lazy import MemoryArray
from probe_tui.parsers.model.runs import Run, Source
from probe_tui.parsers.model.slots import Role, Slot, Slots, Stats

__all__ = [
    "Block",
    "Call",
    "Calls",
    "DumpError",
    "Format",
    "MemoryArray",
    "Role",
    "Run",
    "Slot",
    "Slots",
    "Source",
    "Stats",
    "StoredArray",
]
