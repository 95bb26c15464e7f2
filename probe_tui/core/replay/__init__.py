"""Replay: make a recorded call again in float64, and judge the dumped output against the result.

Only `execute` imports torch, and it is itself imported only once there is a call to make.
"""

from importlib.util import find_spec

from probe_tui.parsers.errors import ProbeError


def require_torch() -> None:
    if find_spec("torch") is None:
        raise ProbeError("replay needs PyTorch: pip install 'probe-tui[torch]'")
