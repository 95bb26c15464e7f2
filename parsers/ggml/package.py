"""The optional `gguf` package, which knows the quantised types and the names of each architecture."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

HOW_TO_INSTALL = "needs the extra `gguf`: pip install 'probe-tui[gguf]'"


def gguf_package() -> Any:
    """None if it is not installed."""
    return import_module("gguf") if find_spec("gguf") else None
