"""Every format, built in or installed, and the order in which they are tried on a path."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path

from probe_tui.parsers.containers import container_by_ending
from probe_tui.parsers.containers.tf_files import index_if_checkpoint
from probe_tui.parsers.errors import ProbeError, describe, raise_if_fatal
from probe_tui.parsers.files import entries, is_folder, listing_once
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.plugins import Plugins
from probe_tui.parsers.surroundings import notices_with_surroundings, why_no_dump

# Each is a module of layouts/, imported when its turn comes. Installed formats follow the first group.
_CERTAIN = ("msprobe", "recording", "dump", "grad_probe", "msprobe_monitor", "recsdk")  # by a mark or a name
# A plug-in for one of these may be older than our reader. It keeps its dumps and its name.
_YIELDING = ("sglang", "hf_debugger", "polygraphy", "gguf", "llama_cpp_logits", "llama_cpp")
_GUESSED = ("paddle", "rtp_llm")  # any text with a line like theirs
_LAST_RESORT = "plain"  # most other dumps contain some array files
_BY_PRODUCT = "curves"  # any run may have logged some beside its tensors, which come first
_ANY_LOG = "printed"  # any run may have printed a tensor or two as well
_LAST = (_LAST_RESORT, _BY_PRODUCT, _ANY_LOG)
_RESERVED = (*_CERTAIN, *_GUESSED, *_LAST)
_BUILT_IN = (*_RESERVED, *_YIELDING)
_MAX_WRAPPERS = 3  # unpacking an archive adds a folder or two


class Registry:
    """Looks for installed formats only when one could be the answer."""

    def __init__(self) -> None:
        self.plugins = Plugins(reserved=_RESERVED)

    def names(self) -> Iterator[str]:
        """In the order in which they are tried. This imports none of them."""
        yield from _CERTAIN
        yield from dict.fromkeys((*self.plugins.names(), *_YIELDING))
        yield from (*_GUESSED, *_LAST)

    def get(self, name: str) -> Format | None:
        """None if it is unknown, or cannot be loaded."""
        if name not in _BUILT_IN or (name in _YIELDING and name in self.plugins.names()):
            return self.plugins.load(name)
        format: Format = import_module(f"probe_tui.parsers.layouts.{name}").FORMAT
        return format

    def specific_formats(self) -> Iterator[Format]:
        """All but the last resort."""
        return filter(None, (self.get(name) for name in self.names() if name != _LAST_RESORT))


def open_run(path: str | PathLike[str], format: str | None = None) -> Run:
    """Recognise a dump by its content and list what it holds, without reading any array."""
    registry = Registry()
    problems = registry.plugins.problems  # grows as formats are tried
    try:
        with listing_once():
            run = _recognise(registry, path, format)
    except ProbeError as error:
        if problems:
            raise ProbeError(f"{error}. Also, {'; '.join(problems)}") from None
        raise
    return replace(run, notices=[*run.notices, *problems])


def _recognise(registry: Registry, path: str | PathLike[str], name: str | None) -> Run:
    if name is not None and name not in _BUILT_IN and name not in registry.names():
        raise ProbeError(f"unknown format {name!r}; choose from {', '.join(registry.names())}")
    try:
        location = index_if_checkpoint(Path(path).expanduser().absolute())
        location.stat()
        if run := _best_run(registry, location, name):
            return replace(
                run, notices=notices_with_surroundings(run, registry.specific_formats()), loose_files=()
            )
        advice = None if name else why_no_dump(location, list(registry.specific_formats()))
    except (OSError, ProbeError, RuntimeError) as error:  # the last for a `~user` that does not exist
        raise_if_fatal(error)
        raise ProbeError(f"{path}: {describe(error)}") from None
    if name and registry.plugins.problems:
        raise ProbeError(f"{path}: not opened as a {name} dump")
    if name:
        raise ProbeError(f"{path}: not a {name} dump; leave out --format to have it recognised")
    advice = advice or f"Give a dump's folder or an array file (formats: {', '.join(registry.names())})"
    raise ProbeError(f"{path}: no dump recognised. {advice}")


def _best_run(registry: Registry, location: Path, only: str | None) -> Run | None:
    guess = None
    for tried, candidate in _attempts(registry, location, only):
        if (format := registry.get(tried)) and (run := format.find_run(candidate)):
            run = replace(run, format=format.name, format_version=format.version, is_forced=bool(only))
            run = replace(run, wrapper=None if candidate == location else location)
            if not run.is_guess:
                return run
            guess = guess or run
    return guess


def _attempts(registry: Registry, location: Path, only: str | None) -> Iterator[tuple[str, Path]]:
    """Each format at the path, then inside the folders that merely wrap another."""
    inner, last = location, _LAST
    for _ in range(_MAX_WRAPPERS + 1):
        yield from ((name, inner) for name in ((only,) if only else registry.names()) if name not in last)
        found = entries(inner) if inner.is_dir() else []
        folders = [entry for entry in found if is_folder(entry)]
        if len(folders) != 1 or any(container_by_ending(entry.name) for entry in found):
            break
        inner = Path(folders[0].path)
    yield from ((name, location) for name in last if only in (None, name))
