"""Compares the files that were not read, byte for byte. They fail no row, since logs always differ."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from probe_tui.core.engine.cache.file_state import find_file_state
from probe_tui.core.engine.cache.result_cache import ResultCache
from probe_tui.core.engine.scheduler import Job
from probe_tui.core.options import Options
from probe_tui.core.table.columns import SIDES
from probe_tui.parsers.containers.descriptors import Descriptor, map_with_files_open
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.files import is_note, natural_key, require_regular
from probe_tui.parsers.left_out import uncovered_files
from probe_tui.parsers.model.notices import FirstLineNotice, LossNotice, first_of
from probe_tui.parsers.model.runs import Run

MAX_FILES = 10_000  # a link may lead to a whole data set
_NAMED = 3
_BLOCK_BYTES = 1 << 20
_LOG_ENDINGS = (".log", ".err", ".out")
_DIFFERS = "differs"


@dataclass
class LeftOutJob(Job):
    """Gives notices."""

    runs: tuple[Run, Run]
    found_in_reading: tuple[list[str], list[str]]
    options: Options
    cache: ResultCache | None
    settle_seconds: float
    step = rank = None

    def run(self) -> list[str]:
        golden, test = sides = [self._files(side) for side in range(len(SIDES))]
        is_cut = max(map(len, sides)) > MAX_FILES
        # Where one path picks a step or rank and the other does not, like files have unlike names.
        is_alike = len({(run.step is None, run.rank is None) for run in self.runs}) == 1 and not is_cut
        # A converted file has no place for the other files of its source's folder.
        is_alike &= len({run.format for run in self.runs}) == 1 or all(run.path.is_dir() for run in self.runs)
        pairs = {name: (golden[name], test[name]) for name in golden if name in test}
        compared = dict(zip(pairs, map_with_files_open(self._compare, pairs.values(), list), strict=True))
        findings = {}
        for name in sorted(golden | test, key=lambda name: (name.endswith(_LOG_ENDINGS), natural_key(name))):
            if name in compared:
                findings[name] = compared[name]
            elif is_alike and not is_note(name) and not name.rpartition("/")[2].startswith("."):
                findings[name] = f"is only in the {'golden' if name in golden else 'test'} run"
        notices = list(_notices({name: finding for name, finding in findings.items() if finding}))
        if is_cut:
            notices.append(LossNotice(f"over {MAX_FILES:,} files were not read, and not all were compared"))
        return notices

    def failed(self, reason: str) -> list[str]:
        return [LossNotice(f"the files that were not read could not be compared: {reason}")]

    def _files(self, side: int) -> dict[str, str]:
        """Their paths, by their names in the run."""
        run = self.runs[side]
        paths = chain(sorted(self.found_in_reading[side]), uncovered_files(run, self.options.wants))
        folder = run.path if run.path.is_dir() else run.path.parent
        return {os.path.relpath(path, folder): path for path in islice(paths, MAX_FILES + 1)}

    def _compare(self, paths: tuple[str, str]) -> str:
        """What is to be said of two files. Nothing, if they are equal."""
        golden, test = paths
        try:
            if (size := require_regular(golden)) != require_regular(test):
                return _DIFFERS
            cache = self.cache if size > _BLOCK_BYTES else None
            file_state = cache and find_file_state([golden, test], "bytes", self.settle_seconds)
            if cache and file_state and (stored := cache.load(file_state.key)) in (b"", _DIFFERS.encode()):
                return stored.decode()
            finding = "" if _have_same_bytes(golden, test) else _DIFFERS
            if cache and file_state and file_state.stands():
                cache.store(file_state.key, finding.encode())
        except (OSError, DumpError) as error:
            return f"cannot be compared ({file_problem(error)})"
        return finding


def _have_same_bytes(golden: str, test: str) -> bool:
    """`filecmp` would remember its answer for as long as sizes and modification times stay."""
    with Descriptor(golden) as first, Descriptor(test) as second:
        if os.path.sameopenfile(first, second):
            return True
        at = 0
        while block := os.pread(first, _BLOCK_BYTES, at):
            if not (other := os.pread(second, len(block), at)) or not block.startswith(other):
                return False
            at += len(other)  # a read may give less than there is
        return not os.pread(second, 1, at)


def _notices(findings: dict[str, str]) -> Iterator[str]:
    if len(findings) == 1:
        ((name, finding),) = findings.items()
        yield FirstLineNotice(f"{name} was not read, and {finding}")
    elif findings:
        names = first_of(list(findings), _NAMED)
        yield FirstLineNotice(f"{len(findings):,} files were not read, and differ: {names}")
        yield from (f"{name} was not read, and {finding}" for name, finding in findings.items())
