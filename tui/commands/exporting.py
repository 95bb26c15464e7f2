"""Taking things out: the view as shown, the finding, and a snippet that loads a pair."""

from itertools import count
from pathlib import Path

from probe_tui.core.phrases import counted
from probe_tui.core.report.export import check_export_path, export
from probe_tui.core.report.snippet import loading_snippet
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.memory import HeldRun
from probe_tui.tui.commands.host import Host
from probe_tui.tui.styles import BAD, GOOD, plain
from probe_tui.tui.widgets.bottom import Question
from probe_tui.tui.widgets.popups import Reader


def ask_export(app: Host) -> None:
    if app.exporter.busy:
        raise ProbeError("The last export is still being written")
    sheet = app.table.listing.sheet()
    rows, results, row = counted(sheet.size, "row"), app.results, app.table.row

    def write(path: Path) -> None:
        content = "the finding" if path.suffix.lower() == ".md" else rows
        app.bottom.say(f"Writing {content} to {path}…")
        app.exporter.submit(
            lambda _: export(sheet, path, results, row),
            lambda _: app.bottom.say(f"Exported {content} to {path}", GOOD),
            lambda problem: app.bottom.say(problem, BAD),
        )

    def choose(text: str) -> None:
        path = Path(text.strip())
        check_export_path(path, app.results.dumps)
        if not path.expanduser().exists():
            write(path)
            return

        def confirm(reply: str) -> None:
            if reply.strip().lower() in ("y", "yes"):
                write(path)
            else:
                ask(text)

        app.bottom.ask(Question("overwrite? y/N", f"{path} exists already.", confirm))

    def ask(suggestion: str) -> None:
        unfinished = "" if app.results.progress.done else " The scan is unfinished."
        scope = f"Export {rows} ({app.describe_view()}), all columns, as .csv or .xlsx"
        others = f"; or the finding as .md, or the pairing as .map.{unfinished}"
        app.bottom.ask(Question("to", scope + others, choose, suggestion, is_suggestion=True))

    names = (f"probe-{app.lister.view}{f'-{n}' * (n > 1)}.csv" for n in count(1))
    ask(next(name for name in names if not Path(name).exists()))


def copy_finding(app: Host) -> None:
    from probe_tui.core.report.markdown import finding_markdown

    by_hand = app.detail.hand_pair and app.detail.hand_pair.results.table
    _copy(app, finding_markdown(app.results, app.table.row, by_hand))


def copy_snippet(app: Host) -> None:
    if any(isinstance(run, HeldRun) for run in app.results.runs):
        raise ProbeError("these runs exist only in this process; p opens a prompt with the arrays")
    _copy(app, loading_snippet(app.results, app.require_row()))


def _copy(app: Host, text: str) -> None:
    app.copy_to_clipboard(text)
    title = "Copied. If the clipboard stays empty, select it with Shift and the mouse"
    app.push_screen(Reader(title, lambda _: list(map(plain, text.splitlines())), bare=True))
