"""Exporting the view as shown."""

from itertools import count
from pathlib import Path

from probe_tui.core.phrases import counted
from probe_tui.core.report.export import ENDINGS, check_export_path, export
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.commands.host import Host
from probe_tui.tui.styles import BAD, GOOD
from probe_tui.tui.widgets.bottom import Question


def ask_export(app: Host) -> None:
    if app.exporter.busy:
        raise ProbeError("The last export is still being written")
    sheet = app.table.listing.sheet()
    rows = counted(sheet.size, "row")

    def write(path: Path) -> None:
        app.bottom.say(f"Writing {rows} to {path}…")
        app.exporter.submit(
            lambda _: export(sheet, path, app.results.dumps),
            lambda _: app.bottom.say(f"Exported {rows} to {path}", GOOD),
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
        scope = f"Export {rows} ({app.describe_view()}), all columns, as {' or '.join(ENDINGS)}.{unfinished}"
        app.bottom.ask(Question("to", scope, choose, suggestion))

    names = (f"probe-{app.view}{f'-{n}' * (n > 1)}.csv" for n in count(1))
    ask(next(name for name in names if not Path(name).exists()))
