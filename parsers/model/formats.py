"""A format: what a layout or an installed package gives to the registry."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from probe_tui.parsers.model.runs import Run


@dataclass(frozen=True)
class Format:
    """One kind of dump. The keyword fields only help a user who has given the wrong path."""

    name: str
    version: str  # part of the cache key
    find_run: Callable[[Path], Run | None]  # gives None for a path that is not its dump
    _: KW_ONLY
    key_file: re.Pattern[str] | None = None  # the name of a file that gives its dump away among loose files
    confirms_key_file: Callable[[Path], bool] | None = None  # where other files may have that name too
    is_tensor_log: Callable[[Path], bool] | None = None  # asked of the logs beside loose files
    by_product: re.Pattern[str] | None = None  # the path of a file of its own that array files outrank
    search_parents: bool = False  # for a path too deep in a dump. `find_run` must be quick on a home folder
