"""The Diff pane's long reads. Each has its own thread, so that the values never wait for them."""

from collections.abc import Callable

from textual.message_pump import MessagePump

from probe_tui.core.detail.heat import Heat, measure_heat
from probe_tui.core.detail.overlay import OpenPair
from probe_tui.core.detail.plane import Plane
from probe_tui.core.detail.worst import WORST_COUNT, find_worst
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.background import Latest

_KEPT_MAPS = 8  # of about 1 MB each
Index = tuple[int, ...]


class HeatMaps:
    """The maps of the last few slices of one pair."""

    def __init__(self, owner: MessagePump, arrived: Callable[[], None]) -> None:
        self.reader = Latest(owner)
        self._arrived = arrived
        self._maps: dict[str, Heat | str] = {}
        self._wanted = ""

    def reset(self) -> None:
        self.reader.cancel()
        self._maps.clear()

    def get(self, plane: Plane) -> Heat | str:
        """The map, or why there is none."""
        return self._maps.get(plane.label, "reading the whole slice…")

    def request(self, pair: OpenPair, plane: Plane) -> None:
        if plane.label in self._maps:
            self.reader.cancel()
        elif not self.reader.busy or plane.label != self._wanted:
            self._wanted = plane.label
            self.reader.submit(lambda cancelled: measure_heat(pair, plane, cancelled), self._keep, self._keep)

    def _keep(self, outcome: Heat | str) -> None:
        if len(self._maps) >= _KEPT_MAPS:
            del self._maps[next(iter(self._maps))]
        self._maps[self._wanted] = outcome
        self._arrived()


class WorstWalk:
    """Steps through the worst elements of one pair, which are found on the first step."""

    def __init__(self, owner: MessagePump, arrived: Callable[[Index | None], None]) -> None:
        self.reader = Latest(owner)
        self._arrived = arrived
        self._worst: list[Index] | None = None
        self._rank = -1
        self._problem = ""

    def reset(self) -> None:
        self.reader.cancel()
        self._worst, self._rank, self._problem = None, -1, ""

    def status(self, cursor: Index) -> str:
        if self.reader.busy:
            return "finding the worst…"
        if self._worst and self._worst[self._rank] == cursor:
            return f"worst {self._rank + 1} of {len(self._worst)}{'+' * (len(self._worst) == WORST_COUNT)}"
        return self._problem

    def step(self, pair: OpenPair, cursor: Index) -> None:
        if self._worst:
            self._rank = (self._rank + 1) % len(self._worst)
            self._arrived(self._worst[self._rank])
        elif self._worst is not None:
            raise ProbeError(self._problem.capitalize())
        elif not self.reader.busy:
            self.reader.submit(
                lambda cancelled: find_worst(pair, cancelled),
                lambda worst: self._found(pair, cursor, worst),
                self._failed,
            )
            self._arrived(None)

    def _found(self, pair: OpenPair, cursor: Index, worst: list[Index]) -> None:
        self._worst, self._problem = worst, ""
        if worst:
            self._rank = 0 if worst[0] == cursor else -1  # the pane opens on the worst of all
            self.step(pair, cursor)
        else:
            self._failed("no element stands out" if pair.is_lone else "no element differs")

    def _failed(self, problem: str) -> None:
        self._problem = problem
        self._arrived(None)
