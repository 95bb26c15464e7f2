"""One picture for each line of the trend view."""

import re
import warnings
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from probe_tui.core.printable import printable
from probe_tui.core.query.trend import Series, Trend
from probe_tui.core.report.saving import refuse_inside_dump, replacing
from probe_tui.parsers.errors import ProbeError, describe
from probe_tui.parsers.model.runs import Run

_UNSAFE = re.compile(r"[^\w.-]+|^\.+")
_MAX_NAME_BYTES = 180
_MOST_MARKERS = 200


def check_plot_folder(folder: Path, runs: Iterable[Run]) -> None:
    if find_spec("matplotlib") is None:
        raise ProbeError("plots need matplotlib: pip install 'probe-tui[plot]'")
    refuse_inside_dump(folder, runs)


def write_plots(trend: Trend, folder: Path, runs: Iterable[Run]) -> list[Path]:
    """Into `folder/rank{N}/{name}.png`."""
    check_plot_folder(folder, runs)
    paths: dict[str, Path] = {}
    for index in range(len(trend)):
        series = trend[index]
        place = folder.expanduser() / ("" if series.rank is None else f"rank{series.rank}")
        stem = _UNSAFE.sub("_", series.name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        path = place / f"{stem}.png"
        if str(path).lower() in paths:
            path = place / f"{stem}~{index}.png"
        try:
            place.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ProbeError(f"cannot write {place}: {describe(error)}") from None
        _draw(series, path)
        paths[str(path).lower()] = path
    return list(paths.values())


def _draw(series: Series, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(6.4, 3.6))
    figure.subplots_adjust(left=0.14, right=0.97, bottom=0.14)
    axes = figure.add_subplot(xlabel="step", ylabel=series.figure if len(series.curves) == 1 else "value")
    axes.set_title(printable(series.name), parse_math=False, fontsize=10)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for label, values in series.curves.items():
        axes.plot(series.steps, values, marker="." if len(values) <= _MOST_MARKERS else "", label=label)
    if len(series.curves) > 1:
        axes.legend()
    with replacing(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a glyph that the font lacks
        figure.savefig(file, format="png")
