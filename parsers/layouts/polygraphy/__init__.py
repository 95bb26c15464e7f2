"""What `polygraphy run --save-outputs` writes: the tensors of an ONNX graph, as arrays inside JSON."""

import os
import re
from pathlib import Path

from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import natural_key
from probe_tui.parsers.layouts.polygraphy.results import (
    Iteration,
    Runner,
    holds_inputs,
    holds_outputs,
    read_runners,
)
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.runs import InnerRun, Run, Source

MAX_JSON_FILES, MAX_MODELS = 32, 8  # that are looked at in one folder

_ITERATION_FILE = re.compile(r"[0-9]{10}\.json")
_MODEL_ENDING = ".onnx"
_WEIGHT_ENDINGS = (".onnx.data", ".onnx_data")


def find_run(path: Path) -> Run | None:
    if path.is_file():
        return _open(path, {0: path}, None) if holds_outputs(path) or holds_inputs(path) else None
    names = _names(path, (".json", ".json.gz")) if path.is_dir() else []
    numbered = {int(name[:-5]): path / name for name in names if _ITERATION_FILE.fullmatch(name)}
    others = [path / name for name in names if not _ITERATION_FILE.fullmatch(name)][:MAX_JSON_FILES]
    outputs = list(filter(holds_outputs, others))
    is_numbered = any(map(holds_outputs, list(numbered.values())[:MAX_JSON_FILES]))
    if not outputs and not is_numbered:
        return None
    if len(outputs) + is_numbered > 1:
        files = first_of([file.name for file in (*outputs, *numbered.values())], 2)
        raise DumpError(f"{files} are each the outputs of a Polygraphy run; give one of them")
    inputs = list(filter(holds_inputs, others))
    return _open(path, numbered if is_numbered else {0: outputs[0]}, inputs[0] if len(inputs) == 1 else None)


def _open(path: Path, files: dict[int, Path], inputs: Path | None) -> Run:
    """`files` are by the step of their first iteration."""
    from probe_tui.parsers.layouts.polygraphy.blocks import IterationSource, Listed  # not for other dumps

    first = files[min(files)]
    models, weights = _models(first)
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


def _models(file: Path) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """The `.onnx` files beside it, or beside its folder of iterations. Then the files of their weights."""
    for folder in file.parents[: 2 if _ITERATION_FILE.fullmatch(file.name) else 1]:
        if names := _names(folder, (_MODEL_ENDING,)):
            namesake = file.stem + _MODEL_ENDING
            models = [namesake] if namesake in names else names[:MAX_MODELS]
            weights = _names(folder, _WEIGHT_ENDINGS)
            return tuple(folder / name for name in models), tuple(folder / name for name in weights)
    return (), ()


def _names(folder: Path, endings: tuple[str, ...]) -> list[str]:
    """Other tools' folders pass through here too, so only the matches are sorted."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except PermissionError:  # a file can be readable in a folder that is not
        return []
    return sorted((name for name in names if name.endswith(endings) and name[0] != "."), key=natural_key)


FORMAT = Format("polygraphy", "1", find_run)
