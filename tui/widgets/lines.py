"""Widgets that draw only the lines in view, so that their length costs nothing."""

from typing import Any, ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from probe_tui.tui.styles import CURSOR, fit, target_at

_WHEEL_LINES = 3
FAR = 1 << 62


class Lines(Widget):
    """Subclasses say what each line of the screen holds."""

    ALLOW_SELECT = False
    line_width = 0
    _line_style = Style()

    def screen_line(self, y: int, width: int) -> Text:
        raise NotImplementedError

    def render_lines(self, crop: Region) -> list[Strip]:
        self.line_width, self._line_style = self.size.width, self.rich_style  # both are slow to ask for
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        width = self.line_width
        line = self.screen_line(y, width)
        if not line:
            return Strip.blank(width, self._line_style)
        return Strip(fit(line, width).render(self.app.console), width).apply_style(self._line_style)


class Scrolling(Lines, can_focus=True):
    """Adds the keys that move up and down."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("pagedown,ctrl+d", "page(1)"),
        Binding("pageup,ctrl+u", "page(-1)"),
        Binding("home,g", f"move({-FAR})"),
        Binding("end,G", f"move({FAR})"),
    ]
    header_lines = 0

    @property
    def page_lines(self) -> int:
        return max(1, self.size.height - self.header_lines)

    def action_move(self, lines: int) -> None:
        raise NotImplementedError

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self.page_lines)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_LINES)

    def clicked(self, target: tuple[Any, ...], offset: int) -> None:
        """On text that `clickable` has marked."""

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()


class CursorList(Scrolling):
    """A list with a cursor."""

    class Moved(Message):
        """The user moved the cursor."""

        def __init__(self, source: "CursorList") -> None:
            super().__init__()
            self.source = source

        @property
        def control(self) -> Widget:
            return self.source

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, CursorList.Moved) and message.source is self.source

    cursor = 0
    top = 0

    @property
    def count(self) -> int:
        raise NotImplementedError

    def item(self, index: int, width: int) -> Text:
        raise NotImplementedError

    def heading(self, y: int, width: int) -> Text:
        return Text()

    def when_empty(self) -> Text:
        return Text()

    def screen_line(self, y: int, width: int) -> Text:
        if y < self.header_lines:
            return Text(" ") + self.heading(y, width - 1)
        index = self.top + y - self.header_lines
        if index >= self.count:
            return Text(" ") + self.when_empty() if index == 0 else Text()
        line = fit(self.item(index, width - 1), width - 1)
        if index != self.cursor:
            return Text(" ") + line
        if self.has_focus:
            return Text.assemble((f" {line.plain}", CURSOR))
        line.stylize("bold")
        return Text("▌") + line

    def place_cursor(self, index: int, centre: bool = False) -> None:
        self.cursor = max(0, min(index, self.count - 1))
        if centre and not self.top <= self.cursor < self.top + self.page_lines - 1:
            self.top = self.cursor - self.page_lines // 2
        self.top = min(self.cursor, max(self.top, self.cursor - self.page_lines + 1))
        self.top = max(0, min(self.top, self.count - self.page_lines))
        self.refresh()

    def action_move(self, lines: int) -> None:
        before = self.cursor
        self.place_cursor(self.cursor + lines)
        if self.cursor != before:
            self.moved()

    def moved(self) -> None:
        self.post_message(self.Moved(self))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        index = self.top + offset.y - self.header_lines
        if offset.y < self.header_lines:
            line = self.heading(offset.y, self.size.width - 1)
        elif index < self.count:
            line = self.item(index, self.size.width - 1)
            self.action_move(index - self.cursor)
        else:
            return
        if found := target_at(line, offset.x - 1):
            self.clicked(*found)
        elif event.chain > 1 and offset.y >= self.header_lines:
            self.app.simulate_key("enter")

    def on_resize(self) -> None:
        self.place_cursor(self.cursor)


class Document(Scrolling):
    """Lines that are composed for the current width, and scroll if they do not fit."""

    top = 0
    _lines: tuple[Text, ...] | None = None

    def compose_lines(self, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    @property
    def lines(self) -> tuple[Text, ...]:
        if self._lines is None:
            self._lines = tuple(self.compose_lines(max(1, self.size.width - 2), self.size.height))
            self.top = max(0, min(self.top, len(self._lines) - self.size.height))
        return self._lines

    def rewrite(self) -> None:
        self._lines = None
        self.refresh()

    def screen_line(self, y: int, width: int) -> Text:
        lines, index = self.lines, self.top + y
        more = "↓" if y == self.size.height - 1 and index + 1 < len(lines) else "↑" if index > y == 0 else ""
        if index >= len(lines):
            return Text()
        return Text.assemble(" ", fit(lines[index], width - 2), (more, "bold"))

    def action_move(self, lines: int) -> None:
        self.top = max(0, min(self.top + lines, len(self.lines) - self.size.height))
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or self.top + offset.y >= len(self.lines):
            return
        if found := target_at(self.lines[self.top + offset.y], offset.x - 1):
            self.clicked(*found)
            if event.chain > 1:
                self.app.simulate_key("enter")

    def on_resize(self) -> None:
        self.rewrite()
