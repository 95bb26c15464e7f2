"""The suspects, each with its reason and its call site."""

from rich.text import Text

from probe_tui.core.report.wording import place
from probe_tui.tui.names import Shortener
from probe_tui.tui.overview.base import Part, within
from probe_tui.tui.styles import BAD, CURSOR, KEY, QUIET, clickable, plain


class SuspectList(Part):
    BORDER_TITLE = "Suspects"

    @property
    def row(self) -> int | None:
        suspects = self.results.suspects
        return suspects[within(self.y, len(suspects))].focus if suspects else None

    def compose_lines(self, width: int, height: int) -> list[Text]:
        results = self.results
        table, suspects = results.table, results.suspects
        self.y = within(self.y, len(suspects))
        lines: list[Text] = []
        for index, suspect in enumerate(suspects):
            chosen = index == self.y
            start = len(lines)
            style = CURSOR if chosen and self.has_focus else f"bold {BAD * suspect.is_source}"
            title = Shortener([suspect.title])(suspect.title, max(4, width - 3))
            lines.append(plain(f"{index + 1} ", KEY) + plain(title, style))
            where = "  ".join(filter(None, (place(table, suspect.row), table.call_site[suspect.row])))
            # A low pane may cut the reason short, so its key fact comes first there.
            is_long = len(suspect.reason) > (height - 2) * (width - 8)
            for text, text_style in ((suspect.brief * is_long, "bold"), (suspect.reason, ""), (where, QUIET)):
                lines += [
                    Text("  ") + line
                    for line in plain(text, text_style).wrap(self.app.console, max(1, width - 2))
                    if text
                ]
            for line in lines[start:]:
                clickable(line, index, width)
            if chosen:
                self.top = min(start, max(self.top, len(lines) - height))
        if results.first_difference is not None:
            name = table.name[results.first_difference]
            lines += [
                Text(),
                *plain(f"First row that differs at all: {name}", QUIET).wrap(self.app.console, width),
            ]
        return lines or [
            plain("None: nothing differs." if self.results.progress.done else "None so far.", QUIET)
        ]
