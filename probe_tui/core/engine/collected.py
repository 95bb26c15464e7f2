"""What the jobs of one comparison have reported so far."""

from collections.abc import Iterable, Sequence

from probe_tui.core.engine.plan import make_plan
from probe_tui.core.options import Options
from probe_tui.core.table.store import Store
from probe_tui.parsers.model.runs import Run


class Collected:
    def __init__(self, runs: Sequence[Run], options: Options) -> None:
        self.runs = runs
        self.plan = make_plan(runs[0], runs[1] if len(runs) > 1 else None, options)
        self.store = Store()
        self.notices = dict.fromkeys(self.plan.notices)
        self.settings = [dict(run.settings) for run in runs]
        self.categories: set[str] = set()
        self.rank_counts: set[int] = set()
        self.places = set(self.plan.places)
        self.left_out: tuple[list[str], list[str]] = [], []
        self.sources_read = self.rows_unread = 0

    def add_notices(self, notices: Iterable[str]) -> None:
        self.notices |= dict.fromkeys(notices)
