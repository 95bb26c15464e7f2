"""What `compare` returns."""

from probe_tui.core.api import Outcome


class Comparison(Outcome):
    """What `compare` returns."""

    def explore(self) -> None:
        """Open the explorer on these results, and return when the user leaves it."""
        from probe_tui.tui.embedded import explore_finished

        explore_finished(self._scan)
