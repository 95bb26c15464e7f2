"""Replaying the selected call, and writing a script that reproduces it."""

from functools import partial
from itertools import count
from pathlib import Path

from probe_tui.core.replay import require_torch
from probe_tui.core.report.saving import replacing
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.background import Cancelled
from probe_tui.tui.commands.host import Host
from probe_tui.tui.styles import BAD, GOOD, plain
from probe_tui.tui.widgets.bottom import Question
from probe_tui.tui.widgets.popups import Reader


def replay_call(app: Host) -> None:
    from probe_tui.core.engine.replay_call import Outcome, in_worker, locate, replay_sides, summarise

    table, row, options = app.results.table, app.require_row(), app.scan.options
    sides, name = locate(app.scan, table, row), table.call_name[row]
    require_torch()

    def show(outcomes: list[Outcome]) -> None:
        answer, *details = summarise(outcomes)
        style = BAD if any(outcome.wrong for outcome in outcomes) else "bold"
        if app.bottom.question is not None or len(app.screen_stack) > 1:  # a page would take the user's keys
            app.bottom.say(f"{name}: {answer}", style)
            return
        app.bottom.hush()
        lines = [plain(answer, style), plain(""), *map(plain, details)]
        app.push_screen(Reader(f"{name} in float64", lambda _: lines))

    app.bottom.say(f"Replaying {name}…")
    work = partial(in_worker, partial(replay_sides, sides, options), options)
    app.replayer.submit(work, show, lambda problem: app.bottom.say(problem, BAD))


def ask_script(app: Host) -> None:
    from probe_tui.core.engine.replay_call import in_worker, locate
    from probe_tui.core.report.script import check_script_path, reproducing_script

    if app.exporter.busy:
        raise ProbeError("The last export is still being written")
    table, row, options = app.results.table, app.require_row(), app.scan.options
    sides, name = locate(app.scan, table, row), table.call_name[row]

    def write(path: Path) -> None:
        def work(cancelled: Cancelled) -> None:
            script = in_worker(partial(reproducing_script, sides), options, cancelled)
            with replacing(path) as file:
                file.write(script.encode())

        app.bottom.say(f"Writing {path}…")
        app.exporter.submit(
            work,
            lambda _: app.bottom.say(f"Wrote {path}", GOOD),
            lambda problem: app.bottom.say(problem, BAD),
        )

    def choose(text: str) -> None:
        path = Path(text.strip())
        check_script_path(path, app.results.dumps)

        def confirm(reply: str) -> None:
            if reply.strip().lower() in ("y", "yes"):
                write(path)
            else:
                ask(text)

        if path.expanduser().exists():
            app.bottom.ask(Question("overwrite? y/N", f"{path} exists already.", confirm))
        else:
            write(path)

    def ask(suggestion: str) -> None:
        purpose = f"Write a script that reproduces {name}."
        app.bottom.ask(Question("to", purpose, choose, suggestion, is_suggestion=True))

    names = (f"reproduce{f'-{n}' * (n > 1)}.py" for n in count(1))
    ask(next(free for free in names if not Path(free).exists()))
