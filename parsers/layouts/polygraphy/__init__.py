"""What `polygraphy run --save-outputs` writes: the tensors of an ONNX graph, as arrays inside JSON."""

import os
import re
from pathlib import Path

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import natural_key
from probe_tui.parsers.layouts.polygraphy.heads import holds_inputs, holds_outputs
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.runs import Run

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
    from probe_tui.parsers.layouts.polygraphy.runs import list_run  # not for other dumps

    return list_run(path, files, inputs, *_models(files[min(files)]))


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
