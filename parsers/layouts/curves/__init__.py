"""Training curves: TensorBoard events, `trainer_state.json`, CSV, JSON lines, and two trainers' logs."""

import re
from pathlib import Path

from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run


def find_run(path: Path) -> Run | None:
    # Only now, since a folder of arrays needs no more of this format than its `by_product`.
    from probe_tui.parsers.layouts.curves.forms import Found, files_of_run, form_of
    from probe_tui.parsers.layouts.curves.source import CurveFiles

    if path.is_dir():
        root, found = path, files_of_run(path)
    else:
        root, found = path.parent, [] if (form := form_of(path)) is None else [Found(form, path.name)]
    if not found:
        return None
    return Run(path, "curves", [CurveFiles(None, None, root, tuple(found))], holds_curves=True)


FORMAT = Format("curves", "1", find_run, by_product=re.compile(r"(?:^|/)trainer_state\.json$|tfevents\."))
