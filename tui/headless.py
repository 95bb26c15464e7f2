"""The command without the explorer: report, JSON and export."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from probe_tui import Run, compare
from probe_tui.core.phrases import counted
from probe_tui.core.printable import printable
from probe_tui.parsers.model.notices import LossNotice
from probe_tui.tui.streams import print_report, tell, writing_stdout


@dataclass(frozen=True)
class Outputs:
    report: bool
    json: bool
    export: str | None
    plots: str | None
    view: str
    row_filter: str
    at: str | None


def run_headless(runs: list[Run], outputs: Outputs, **choices: Any) -> int:
    """Returns the exit status. What only some outputs need is imported late, for a quick start."""
    if outputs.export not in (None, "-"):
        from probe_tui.core.report.export import check_export_path

        check_export_path(Path(outputs.export or ""), runs)
    if outputs.plots is not None:
        from probe_tui.core.report.plots import check_plot_folder

        check_plot_folder(Path(outputs.plots), runs)
    shows_progress = sys.stderr.isatty()
    try:
        comparison = compare(*runs, progress=_show_progress if shows_progress else None, **choices)
    finally:
        if shows_progress:
            tell("\r\x1b[K", newline=False)

    if outputs.export == "-":
        with writing_stdout():
            comparison.filter(outputs.row_filter).export(sys.stdout.buffer, view=outputs.view)
    elif outputs.export is not None:
        rows = comparison.filter(outputs.row_filter)
        is_finding = Path(outputs.export).suffix.lower() == ".md"
        if is_finding and outputs.at is not None:
            from probe_tui.core.api import rows_named

            rows = rows_named(comparison, outputs.at)
        rows.export(outputs.export, view=outputs.view)
        if shows_progress:
            tell(f"Exported {'the finding' if is_finding else counted(len(rows), 'row')} to {outputs.export}")
    if outputs.plots is not None:
        pictures = comparison.filter(outputs.row_filter).plot(outputs.plots)
        if shows_progress:
            tell(f"Wrote {counted(len(pictures), 'picture')} to {outputs.plots}")
    with writing_stdout():
        if outputs.json:
            click.echo(json.dumps(comparison.as_dict(), indent=2, allow_nan=False))
        elif outputs.report:
            print_report(comparison.report(), "green" if comparison.passed else "red")
    if comparison.passed and not (outputs.json or outputs.report):  # nothing else would mention them
        for notice in comparison.as_dict()["notices"]:
            if isinstance(notice, LossNotice):
                tell(f"probe-tui: {printable(notice)}")
    return 0 if comparison.passed else 1


def _show_progress(fraction: float) -> None:
    tell(f"\rcomparing {fraction:4.0%}", newline=False)
