"""What a command is, and all that it may ask of the app that runs it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from textual.screen import Screen

from probe_tui.core.engine.scan import Scan
from probe_tui.core.query.filter import Filter
from probe_tui.core.query.selection import Selection
from probe_tui.core.report.results import Results
from probe_tui.tui.background import Latest
from probe_tui.tui.listings import Lister
from probe_tui.tui.panes.detail import Detail
from probe_tui.tui.trail import Trail
from probe_tui.tui.widgets.bottom import Bottom
from probe_tui.tui.widgets.table import RowTable
from probe_tui.tui.widgets.tree import ScopeTree

if TYPE_CHECKING:
    from probe_tui.tui.overview import Overview

T = TypeVar("T")


class Command(NamedTuple):
    section: str
    keys: str
    run: Callable[["Host"], object]
    help: str  # empty if the line before covers it
    shown_keys: str = ""  # where the help's line covers several commands
    name: str = ""  # in the palette, if not the help


class Host(Protocol):
    # The comparison, and how it is shown. Commands change these through the methods below.
    scan: Scan
    results: Results
    selection: Selection
    arrangement: str
    by_module: bool
    has_moved: bool

    # Commands change these themselves.
    lister: Lister
    trail: Trail
    histories: dict[str, list[str]]  # by prompt
    variables: dict[str, Any]
    explains_suspect: bool  # the reason is shown again whenever the top suspect changes
    shows_tree: bool | None

    # The widgets, and the threads for slow work.
    scopes: ScopeTree
    table: RowTable
    detail: Detail
    overview: "Overview"
    bottom: Bottom
    exporter: Latest
    replayer: Latest

    @property
    def commands(self) -> Sequence[Command]: ...
    def action_command(self, index: int) -> None: ...
    def require_row(self) -> int: ...
    def describe_view(self) -> str: ...
    def go_to(self, row: int) -> str: ...
    def jump_to(self, row: int) -> str: ...
    def preview(self, row_filter: Filter, shown: Callable[[], None]) -> None: ...
    def select(self, keep_row: bool = True, **changes: Any) -> None: ...
    def arrange(self, arrangement: str) -> None: ...
    def regroup(self, by_module: bool) -> None: ...
    def restart(self, scan: Scan) -> None: ...

    # Textual's App supplies the rest.
    @property
    def screen_stack(self) -> Sequence[object]: ...
    def push_screen(
        self, screen: Screen[T], callback: Callable[[T | None], None] | None = None
    ) -> object: ...
    def copy_to_clipboard(self, text: str) -> None: ...
    def suspend(self) -> AbstractContextManager[None]: ...
    def exit(self) -> None: ...
