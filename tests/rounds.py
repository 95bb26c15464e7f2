"""How long the randomised tests go on. PROBE_TUI_ALL_ROUNDS=1 gives the full number, as in `.ci/run`."""

import os


def rounds(full: int) -> int:
    """By default a quarter."""
    return full if os.environ.get("PROBE_TUI_ALL_ROUNDS") == "1" else -(-full // 4)
