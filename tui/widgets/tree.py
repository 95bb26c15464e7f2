"""The step / rank / category tree, with verdict counts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from probe_tui.core.query.scope import Scope, lineage
from probe_tui.tui.styles import QUIET, clickable, fit, plain
from probe_tui.tui.widgets.lines import CursorList

if TYPE_CHECKING:
    from probe_tui.core.query.tally import Tally

ROOT = Scope()
_OPEN_UP_TO = 40  # lines; a larger tree starts folded
_ROOM_FOR_COUNTS = 14


def ancestry(scope: Scope) -> list[Scope]:
    """From the root down to a node. Rows without a step or rank skip that level."""
    path = [ROOT, *(Scope(module=module) for module in lineage(scope.module or ""))]
    if scope.step is not None and scope.step >= 0:
        path.append(Scope(scope.step))
    if scope.rank is not None and scope.rank >= 0:
        path.append(Scope(scope.step, scope.rank))
    return [*path, scope] if scope.category is not None else path


def node_name(scope: Scope) -> str:
    if scope.module is not None:
        return scope.module.rpartition(".")[2]
    if scope.category is not None:
        return scope.category
    if scope.rank is not None:
        return f"rank {scope.rank}"
    return "all" if scope.step is None else f"step {scope.step}"


def describe_scope(scope: Scope) -> str:
    return scope.module or " › ".join(map(node_name, ancestry(scope)[1:])) or "all"


def _count(tally: "Tally | None") -> Text:
    if tally is None:
        return plain("·", QUIET)
    from probe_tui.tui.badges import failing_badge  # the first screen has no tallies, and no NumPy

    return failing_badge(tally)


def _shortened(category: str) -> str:
    from probe_tui.core.query.naming import ABBREVIATIONS

    return {**ABBREVIATIONS, "gradients": "grad"}.get(category, category)


class ScopeTree(CursorList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "unfold"),
        Binding("left,h", "fold"),
        Binding("space", "toggle_node"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.clear("Runs")

    def clear(self, title: str) -> None:
        self.border_title, self.cursor, self.top = title, 0, 0
        self._below: dict[Scope, list[Scope]] = {}
        self._announced: dict[int, list[int | None]] = {}
        self._known = {ROOT}
        self._open = {ROOT}
        self._unfolded_by_default = {ROOT}
        self._shown: list[tuple[Scope, int]] = [(ROOT, 0)]
        self._tallies: Mapping[Scope, Tally] = {}

    @property
    def categories(self) -> list[Scope] | None:
        """If the tree has one branch, all that there is to choose from."""
        node = ROOT
        while len(below := self._below.get(node, [])) == 1 and below[0].category is None:
            node = below[0]
        return below if node.module is None and all(scope.category is not None for scope in below) else None

    @property
    def offers_choice(self) -> bool:
        return (categories := self.categories) is None or len(categories) > 1

    @property
    def count(self) -> int:
        return len(self._shown)

    @property
    def scope(self) -> Scope:
        return self._shown[self.cursor][0]

    def grow(self, scopes: Iterable[Scope], tallies: Mapping[Scope, "Tally"]) -> None:
        self._tallies = tallies
        current, grown = self.scope, set()
        for scope in scopes:
            if scope not in self._known:
                path = ancestry(scope)
                for parent, child in zip(path, path[1:], strict=False):  # noqa: RUF007
                    if child not in self._known:
                        self._known.add(child)
                        self._below.setdefault(parent, []).append(child)
                        grown.add(parent)
                self._known.add(scope)
        for parent in grown:
            self._below[parent].sort(
                key=lambda scope: (scope.step or 0, -1 if scope.category else scope.rank or 0)
            )
        self._unfold_if_small()
        self._lay_out(current)

    def announce(self, places: Iterable[tuple[int | None, int | None]]) -> None:
        """Steps and ranks that are yet to be read. A step's ranks are added when it is unfolded."""
        self._announced = {}
        for step, rank in places:
            if step is not None:
                self._announced.setdefault(step, []).append(rank)
        few = sum(map(len, self._announced.values())) <= _OPEN_UP_TO
        shown = ((step, ranks if few else ranks[:1]) for step, ranks in self._announced.items())
        self.grow((Scope(step, rank) for step, ranks in shown for rank in ranks), self._tallies)

    def unfold_to(self, scope: Scope) -> None:
        self._open.update(ancestry(scope)[:-1])
        self._lay_out(self.scope)

    def reveal(self, scope: Scope) -> None:
        self._open.update(ancestry(scope)[:-1])
        self._lay_out(scope)

    def item(self, index: int, width: int) -> Text:
        scope, depth = self._shown[index]
        arrow = " " if scope not in self._below else "▾" if scope in self._open else "▸"
        tally = self._tallies.get(scope)
        count = _count(tally)
        name = f"{' ' * depth}{arrow} {node_name(scope)}"
        if self.has_class("slim"):
            name = node_name(scope)
            if width < _ROOM_FOR_COUNTS + 6 * self.has_class("curves"):
                name, count = name if tally is None else _shortened(name), count[:1]
        elif tally is not None and width >= 26:
            total = 1 + len(f"{self._tallies[ROOT].total:,}")
            count = fit(count, max(count.cell_len, 7)) + fit(
                plain(f"{tally.total:,}", QUIET), total, right=True
            )
        room = width - count.cell_len - 1
        line = Text.assemble(fit(name, min(max(room - 1, len(name)), room)), " ", count)
        if scope in self._below and not self.has_class("slim"):
            return line[:depth] + clickable(line[depth : depth + 2], "fold") + line[depth + 2 :]
        return line

    def clicked(self, target: tuple[Any, ...], offset: int) -> None:
        self.action_toggle_node()

    def action_unfold(self) -> None:
        if self.scope in self._open:
            self.action_move(self.scope in self._below)
        else:
            self.action_toggle_node()

    def action_fold(self) -> None:
        if self.scope in self._open and self.scope in self._below:
            self.action_toggle_node()
        elif self.scope != ROOT:
            self._lay_out(ancestry(self.scope)[-2])
            self.moved()

    def action_toggle_node(self) -> None:
        self._open ^= {self.scope}
        step = self.scope.step
        self.grow(
            (Scope(step, rank) for rank in self._announced.get(-1 if step is None else step, ())),
            self._tallies,
        )

    def _unfold_if_small(self) -> None:
        steps = self._below.get(ROOT, [])
        known, announced = (
            sum(map(len, lists))
            for lists in ([self._below.get(s, []) for s in steps], self._announced.values())
        )
        if len(steps) + max(known, announced) <= _OPEN_UP_TO:
            fresh = set(steps) - self._unfolded_by_default
            self._open |= fresh
            self._unfolded_by_default |= fresh

    def _walk(self, scope: Scope, depth: int) -> Iterator[tuple[Scope, int]]:
        yield scope, depth
        if scope in self._open:
            for child in self._below.get(scope, ()):
                yield from self._walk(child, depth + 1)

    def _lay_out(self, current: Scope) -> None:
        categories = self.categories
        self.set_class(categories is not None, "slim")
        self._shown = (
            list(self._walk(ROOT, 0)) if categories is None else [(s, 0) for s in (ROOT, *categories)]
        )
        self.place_cursor(next((i for i, (scope, _) in enumerate(self._shown) if scope == current), 0))
