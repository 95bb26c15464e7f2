"""The top of the screen: the answer, then the runs, the counts and the progress."""

from rich.text import Text
from textual.geometry import Size

from probe_tui.core.phrases import counted
from probe_tui.core.report.headline import has_losses, headline
from probe_tui.core.report.results import Results
from probe_tui.core.table.columns import Verdict, label
from probe_tui.tui.badges import badge
from probe_tui.tui.styles import BAD, GOOD, KEY, QUIET, TEST, WARNING, fit, plain
from probe_tui.tui.widgets.lines import Lines

_BAR_CELLS = 10
_HEADLINE_LINES = 3


class Banner(Lines):
    def __init__(self, titles: Text, results: Results) -> None:
        super().__init__()
        self._titles = titles
        self._results = results
        self._headline = self._word_headline()

    def show(self, results: Results) -> None:
        self._results = results
        self._headline = self._word_headline()
        self.refresh(layout=len(self._wrapped(self.size.width)) + 1 != self.size.height)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._wrapped(width)) + 1

    def screen_line(self, y: int, width: int) -> Text:
        lines = self._wrapped(width)
        return Text(" ") + (lines[y] if y < len(lines) else self._status(width - 2))

    def _word_headline(self) -> Text:
        results = self._results
        passed = results.progress.done and not results.why_inconclusive
        colour = WARNING if has_losses(results) else GOOD
        return plain(headline(results), f"bold {BAD if results.tally.failing else colour if passed else ''}")

    def _wrapped(self, width: int) -> list[Text]:
        width = max(width - 2, 20)
        hint = Text.assemble("  ", ("s", KEY), " why") if self._results.tally.failing else Text()
        lines = list(self._headline.wrap(self.app.console, width))
        colon = self._headline.plain.find(": ") + 1
        if len(lines) > 1 and 0 < colon <= width and len(self._headline) - colon + hint.cell_len <= width:
            lines = list(self._headline.divide([colon + 1]))  # the place, then what is wrong there
        if len(lines) > _HEADLINE_LINES:
            lines[_HEADLINE_LINES - 1 :] = [Text(" ").join(lines[_HEADLINE_LINES - 1 :])]
        last = lines.pop()
        last.rstrip()
        if lines or last.cell_len + hint.cell_len <= width:
            return [*lines, fit(last, width - hint.cell_len) + hint]
        return [last]

    def _status(self, width: int) -> Text:
        progress, runs = self._progress(), self._titles.copy()
        if tolerance := self._results.table.setup.tolerance:
            progress = plain(tolerance + "  " * bool(progress), WARNING) + progress
        counts = self._counts(with_words=True)
        if runs.cell_len + counts.cell_len + progress.cell_len + 4 > width:
            counts = self._counts(with_words=False)
        room = width - progress.cell_len - 1
        runs.truncate(max(12, room - counts.cell_len - 3), overflow="ellipsis")
        return Text.assemble(fit(Text.assemble(runs, "   ", counts), room), " ", progress)

    def _counts(self, with_words: bool) -> Text:
        tally = self._results.tally
        return Text("  ").join(
            badge(v, bool(tally.failing_of(v)), f"{tally.of(v):,} {label(v) * with_words}")
            for v in reversed(Verdict)
            if tally.of(v) and v != Verdict.PENDING
        )

    def _progress(self) -> Text:
        progress, notices = self._results.progress, self._results.notices
        if progress.done:
            return (
                Text.assemble(("!", KEY), (f" {counted(len(notices), 'notice')}", WARNING))
                if notices
                else Text()
            )
        filled = int(progress.fraction * _BAR_CELLS)
        more = "+" * (progress.sources_read < progress.sources)
        count = f" {progress.rows_measured:,}/{progress.rows:,}{more}"
        return Text.assemble(("━" * filled, TEST), ("─" * (_BAR_CELLS - filled), QUIET), count)
