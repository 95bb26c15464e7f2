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

    def __init__(self, title: str, write: Callable[[int], list[Text]]) -> None:
        super().__init__()
        self._page = _Page(write)
        self._page.border_title, self._page.border_subtitle = plain(title), "Esc closes"

    def compose(self) -> ComposeResult:
        yield self._page


class _Choices(CursorList):
    header_lines = 1

    def __init__(self, choices: Sequence[tuple[str, str]]) -> None:
        super().__init__(classes="popup")
        self._all = self.matching = list(choices)
        self._name_width = max(len(name) for name, _ in choices)
        self.typed = ""

    @property
    def count(self) -> int:
        return len(self.matching)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._all) + 1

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
            needle = self.typed.lower()
            matching = [choice for choice in self._all if needle in " ".join(choice).lower()]
            self.matching = sorted(matching, key=lambda choice: not choice[0].lower().startswith(needle))
            self.place_cursor(0)


class Picker(ModalScreen[str | None]):
    """Choices are pairs of a name and a remark. Gives the name."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss"), Binding("enter", "choose")]

    def __init__(self, title: str, choices: Sequence[tuple[str, str]]) -> None:
        super().__init__()
        self._choices = _Choices(choices)
        self._choices.border_title, self._choices.border_subtitle = plain(title), "Enter chooses, Esc closes"

    def compose(self) -> ComposeResult:
        yield self._choices

    def action_choose(self) -> None:
        if self._choices.matching:
            self.dismiss(self._choices.matching[self._choices.cursor][0])
