"""Windows over the screen: a page to read, and a list to choose from."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.screen import ModalScreen

from probe_tui.tui.styles import KEY, QUIET, fit, plain
from probe_tui.tui.widgets.lines import CursorList, Document

Choices = Sequence[tuple[str, str]]


class _Page(Document):
    def __init__(self, write: Callable[[int], list[Text]]) -> None:
        super().__init__(classes="popup")
        self._write = write

    def compose_lines(self, width: int, height: int) -> list[Text]:
        return [part for line in self._write(width) for part in line.wrap(self.app.console, width)]

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.compose_lines(max(1, width - 2), 0))


class Reader(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss")]

    def __init__(self, title: str, write: Callable[[int], list[Text]], bare: bool = False) -> None:
        """A bare page has no side borders, which would be selected along with its text."""
        super().__init__(classes="bare" if bare else "")
        self._page = _Page(write)
        self._page.border_title, self._page.border_subtitle = plain(title), "Esc closes"

    def compose(self) -> ComposeResult:
        yield self._page


class _Choices(CursorList):
    header_lines = 1

    def __init__(self, choices: Choices) -> None:
        super().__init__(classes="popup")
        self.all = self.matching = list(choices)
        self._name_width = max(len(name) for name, _ in choices)
        self.typed = ""

    @property
    def count(self) -> int:
        return len(self.matching)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.all) + 1

    def heading(self, y: int, width: int) -> Text:
        return Text.assemble(("> ", KEY), plain(self.typed) if self.typed else plain("type to narrow", QUIET))

    def item(self, index: int, width: int) -> Text:
        name, remark = self.matching[index]
        return Text.assemble(fit(name, self._name_width), "  ", plain(remark, QUIET))

    def when_empty(self) -> Text:
        return plain("nothing matches", QUIET)

    def on_key(self, event: events.Key) -> None:
        if event.key == "backspace" or event.is_printable:
            event.stop()
            self.typed = self.typed[:-1] if event.key == "backspace" else self.typed + (event.character or "")
            self.narrow(0)

    def narrow(self, cursor: int) -> None:
        needle = self.typed.lower()
        matching = [choice for choice in self.all if needle in " ".join(choice).lower()]
        self.matching = sorted(matching, key=lambda choice: not choice[0].lower().startswith(needle))
        self.place_cursor(cursor)


class Picker(ModalScreen[str | None]):
    """Choices are pairs of a name and a remark. Gives the name.

    With `toggle` it stays open, and shows the choices which that returns.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss"), Binding("enter", "choose")]

    def __init__(self, title: str, choices: Choices, toggle: Callable[[str], Choices] | None = None) -> None:
        super().__init__()
        self._toggle = toggle
        self._choices = _Choices(choices)
        self._choices.border_title, self._choices.border_subtitle = plain(title), "Enter chooses, Esc closes"

    def compose(self) -> ComposeResult:
        yield self._choices

    def action_choose(self) -> None:
        choices = self._choices
        if choices.matching and self._toggle is None:
            self.dismiss(choices.matching[choices.cursor][0])
        elif choices.matching and self._toggle is not None:
            choices.all = list(self._toggle(choices.matching[choices.cursor][0]))
            choices.narrow(choices.cursor)
