"""The bottom of the screen: key hints, a message, or a question with its input line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from rich.highlighter import Highlighter
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widget import Widget
from textual.widgets import Input, Label, Static

from probe_tui.core.query.filter import FilterError
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.styles import BAD, KEY, QUIET, hints, plain
from probe_tui.tui.widgets.lines import Lines


@dataclass(frozen=True)
class Question:
    label: str
    help: str
    answer: Callable[[str], None]  # may raise ProbeError, which keeps the question open
    text: str = ""
    history: Sequence[str] = ()
    complete: Callable[[str], list[str]] | None = None  # the ways in which the last word could go on
    is_suggestion: bool = False  # typing replaces `text`
    typed: Callable[[str], None] | None = None  # told of each change
    given_up: Callable[[], None] | None = None


def remember(history: list[str], text: str) -> None:
    """Each answer stands once, the latest last."""
    history[:] = [*(old for old in history if old != text), text]


class _Mistake(Highlighter):
    span = (0, 0)

    def highlight(self, text: Text) -> None:
        text.stylize(f"bold underline {BAD}", *self.span)


class Hints(Lines):
    pairs: Sequence[tuple[str, str]] = ()

    def screen_line(self, y: int, width: int) -> Text:
        return Text(" ") + hints(list(self.pairs), width - 2, keep_last=2)


class Bottom(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "give_up"),
        Binding("up", "recall(-1)"),
        Binding("down", "recall(1)"),
        Binding("tab", "complete"),
        Binding("shift+tab", "complete"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.question: Question | None = None
        self._hints = Hints()
        self._message = Static(id="message")
        self._label, self._status = Label(), Label()
        self._mistake = _Mistake()
        self._input = Input(compact=True, select_on_focus=False, highlighter=self._mistake)
        self._input.cursor_blink = False
        self._line = Horizontal(self._label, self._input, self._status, id="question")
        self._message.display = self._line.display = self._input.can_focus = False
        self._came_from: Widget | None = None
        self._recalled = 0

    def compose(self) -> ComposeResult:
        yield from (self._message, self._line, self._hints)

    def show_hints(self, pairs: Sequence[tuple[str, str]]) -> None:
        if pairs != self._hints.pairs:
            self._hints.pairs = pairs
            self._hints.refresh()

    def say(self, message: str, style: str = "") -> None:
        """Shown until the next key."""
        self._message.update(plain(message, style))
        self._message.display, self._hints.display = True, False

    def hush(self) -> None:
        if self.question is None and self._message.display:
            self._message.display, self._hints.display = False, True

    def ask(self, question: Question) -> None:
        if self.question is None:
            self._came_from = self.screen.focused
        self.question, self._recalled = question, len(question.history)
        self._label.update(plain(f"{question.label} ", KEY))
        self._line.display = self._input.can_focus = True
        self._status.update("")
        self._type(question.text)
        if question.is_suggestion:
            self._input.select_all()
        self.say(question.help, QUIET)
        self.screen.set_focus(self._input)

    def show_status(self, status: str) -> None:
        """At the end of the input line."""
        self._status.update(plain(status, "bold"))

    def action_give_up(self) -> None:
        question = self.question
        self._close()
        if question is not None and question.given_up is not None:
            question.given_up()

    def _close(self) -> None:
        self.question = None
        if self.screen.focused in (None, self._input):
            self.screen.set_focus(self._came_from)
        self._line.display = self._input.can_focus = False
        self.hush()

    def action_recall(self, step: int) -> None:
        if self.question is not None and self.question.history:
            self._recalled = max(0, min(self._recalled + step, len(self.question.history)))
            self._type([*self.question.history, ""][self._recalled])

    def action_complete(self) -> None:
        if ways := self._completions():
            first, last = min(ways), max(ways)
            shared = next(
                (n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first)
            )
            self._type(first[:shared] if shared > len(self._input.value) else ways[0])

    def _completions(self) -> list[str]:
        question = self.question
        return question.complete(self._input.value) if question and question.complete else []

    def _type(self, text: str) -> None:
        self._input.value = text
        self._input.cursor_position = len(text)

    @on(Input.Changed)
    def _follow_typing(self) -> None:
        self._mistake.span = (0, 0)
        if self.question is not None:
            if self.question.typed is not None:
                self.question.typed(self._input.value)
            words = "  ".join(way.rpartition(" ")[2] for way in self._completions()[:12])
            self.say(f"Tab: {words}" if words else self.question.help, QUIET)

    @on(Input.Blurred)
    def _leave(self) -> None:
        """As after a click elsewhere. The question would stay, with no key to reach it."""
        if self.question is not None and self.app.app_focus and self.screen.focused is not self._input:
            self.action_give_up()

    @on(Input.Submitted)
    def _submit(self) -> None:
        question = self.question
        if question is None:
            return
        self._close()
        try:
            question.answer(self._input.value)
        except ProbeError as error:
            self.ask(replace(question, text=self._input.value, is_suggestion=False))
            self.say(str(error), BAD)
            if isinstance(error, FilterError):
                self._mistake.span = (error.start, error.end)
                self._input.cursor_position = error.end
            self._input.refresh()
