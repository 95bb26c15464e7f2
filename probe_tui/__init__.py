"""Find where two runs of a model start to differ.

>>> comparison = probe_tui.compare("run_a", "run_b")
>>> golden, test = comparison.filter("failing")[0].load()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probe_tui.api.comparing import compare
    from probe_tui.api.comparison import Comparison
    from probe_tui.api.models import compare_models
    from probe_tui.core.api import Row, Rows
    from probe_tui.parsers.errors import ProbeError
    from probe_tui.parsers.model.runs import Run
    from probe_tui.parsers.registry import open_run
    from probe_tui.recording.dumping import dump
    from probe_tui.recording.recorder import Recorder, record

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "ProbeError",
    "Recorder",
    "Row",
    "Rows",
    "Run",
    "compare",
    "compare_models",
    "dump",
    "open_run",
    "record",
]
_HOMES = {
    "Comparison": "api.comparison",
    "ProbeError": "parsers.errors",
    "Recorder": "recording.recorder",
    "Row": "core.api",
    "Rows": "core.api",
    "Run": "parsers.model.runs",
    "compare": "api.comparing",
    "compare_models": "api.models",
    "dump": "recording.dumping",
    "open_run": "parsers.registry",
    "record": "recording.recorder",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and a training script do not pay for NumPy and the parsers."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"probe_tui.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
