"""Makes a source of each iteration, and an inner run of each runner."""

from pathlib import Path

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.layouts.polygraphy.blocks import IterationSource, Listed
from probe_tui.parsers.layouts.polygraphy.results import Iteration, Runner, read_runners
from probe_tui.parsers.model.runs import InnerRun, Run, Source


def list_run(
    path: Path,
    files: dict[int, Path],
    inputs: Path | None,
    models: tuple[Path, ...],
    weights: tuple[Path, ...],
) -> Run:
    """`files` are by the step of their first iteration."""
    first = files[min(files)]
    feeds = [Listed(inputs, feed) for feed in _runners(inputs)[0].iterations] if inputs else []
    if len(files) > 1:
        by_file = {start: _runners(file) for start, file in files.items()}
    else:  # nothing else could be compared, so its damage is the answer
        by_file = {min(files): _named_errors(first, path)}
    whole = max(by_file.values(), key=len)
    parts = []
    for at, name in enumerate(runner.name for runner in whole):
        sources: list[Source] = []
        for start, runners in by_file.items():
            lost = [Iteration((), runners[-1].iterations[-1].damage or f"it lacks the runner {name}")]
            for step, iteration in enumerate(runners[at].iterations if at < len(runners) else lost, start):
                feed = feeds[step] if step < len(feeds) else None
                listed = Listed(files[start], iteration)
                sources.append(IterationSource(step, None, listed, feed, models, weights, name))
        parts.append(InnerRun(name, sources))
    return Run(path, "polygraphy", parts[0].sources, inner=parts if len(parts) > 1 else ())


def _runners(file: Path) -> list[Runner]:
    try:
        return read_runners(file)
    except (DumpError, OSError) as error:
        return [Runner("", [Iteration((), file_problem(error))])]


def _named_errors(file: Path, given: Path) -> list[Runner]:
    try:
        return read_runners(file)
    except DumpError as error:
        raise DumpError(f"{file.name}: " * (file != given) + str(error)) from None
