"""What Transformers' `model_addition_debugger_context` writes: the tree of calls of one forward pass."""

import re
from pathlib import Path

from probe_tui.parsers.errors import DumpError, unless_unreadable
from probe_tui.parsers.files import is_folder, unsorted_entries
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.text import read_head

_TREE = re.compile(r"(.+)_debug_tree_(FULL_TENSORS|SUMMARY)\.json(?:\.gz)?")
_START = re.compile(r'\s*\{\s*"module_path":\s*"[^"]*",\s*"(?:inputs|outputs|children)"')
_JSON_FILES_LOOKED_AT = 4


def find_run(path: Path) -> Run | None:
    if not path.is_dir():
        return _open(path, path, (), []) if _is_tree(path) else None
    found = (it for it in unsorted_entries(path) if it.name.endswith((".json", ".json.gz")))
    names = sorted(it.name for it in found if not is_folder(it))
    trees = [name for name in names if _TREE.fullmatch(name)]  # by name, so that a damaged one is reported
    trees = trees or [name for name in names[:_JSON_FILES_LOOKED_AT] if _is_tree(path / name)]
    if not trees:
        return None
    full = [name for name in trees if "SUMMARY" not in name]
    if len(chosen := full or trees) > 1:
        raise DumpError(f"it holds the trees of several models; give one of {first_of(chosen, 4)}")
    notices = [] if full else [LossNotice(f"{chosen[0]}: has only statistics; FULL_TENSORS is missing")]
    return _open(path, path / chosen[0], tuple(name for name in trees if name not in chosen), notices)


def _open(path: Path, tree: Path, summaries: tuple[str, ...], notices: list[LossNotice]) -> Run:
    from probe_tui.parsers.layouts.hf_debugger.source import Tree  # not for other dumps

    return Run(path, "hf_debugger", [Tree(None, None, tree, summaries)], notices)


def _is_tree(path: Path) -> bool:
    with unless_unreadable():
        return bool(_TREE.fullmatch(path.name) or _START.match(read_head(path, 1000)))
    return False


FORMAT = Format("hf_debugger", "1", find_run, key_file=_TREE)
