"""The public face of recording: options, steps, and the end of the `with` block."""

from collections.abc import Container, Iterable
from contextlib import ExitStack, suppress
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.recording.files import step_path
from probe_tui.recording.folder import claim_folder
from probe_tui.recording.ranks import rank_and_count

if TYPE_CHECKING:
    from probe_tui.recording.tracer import Tracer

Numbers = int | Iterable[int] | None


def record(
    model: Any,
    folder: str | PathLike[str],
    *,
    steps: Numbers = None,
    ranks: Numbers = None,
    modules: str | Iterable[str] | None = None,
    ops: bool = False,
    statistics_only: bool = False,
    overwrite: bool = False,
    start_step: int = 0,
) -> "Recorder":
    """Record what a `torch.nn.Module` computes inside a `with` block, a file for each step and rank.

    `steps` and `ranks` pick from all. `modules` holds glob patterns for module paths; a match is recorded
    with everything inside it. `ops` adds single ops, and `statistics_only` leaves out the values.
    A resumed run gives the number of its first step as `start_step`.
    """
    try:
        from probe_tui.recording.tracer import Tracer
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "torch":
            raise
        raise ProbeError("recording needs PyTorch: pip install 'probe-tui[torch]'") from None
    patterns = [modules] if isinstance(modules, str) else None if modules is None else list(modules)
    tracer = Tracer(patterns, ops, statistics_only)
    tracer.follow(model)
    location = Path(folder).expanduser().absolute()
    if not hasattr(start_step, "__index__") or start_step < 0:
        raise ProbeError(f"start_step must be a whole number from 0, not {start_step!r}")
    chosen = _chosen("steps", steps), _chosen("ranks", ranks)
    return Recorder(tracer, location, *chosen, overwrite, int(start_step))


def _chosen(option: str, numbers: Numbers) -> Container[int] | None:
    if numbers is None or isinstance(numbers, range):
        return numbers
    listed = list(numbers) if isinstance(numbers, Iterable) else [numbers]
    if not all(hasattr(number, "__index__") and number >= 0 for number in listed):
        raise ProbeError(f"{option} must be a whole number from 0, or several, not {numbers!r}")
    return {int(number) for number in listed}


class Recorder:
    """What `record` returns. It records while its `with` block runs."""

    def __init__(
        self,
        tracer: "Tracer",
        folder: Path,
        steps: Container[int] | None,
        ranks: Container[int] | None,
        overwrite: bool,
        start_step: int = 0,
    ) -> None:
        self._tracer = tracer
        self._folder = folder
        self._steps = steps
        self._ranks = ranks
        self._overwrite = overwrite
        self._step = self._start_step = start_step
        self._rank = 0
        self._used = False
        self._cleanup: ExitStack | None = None

    def __enter__(self) -> "Recorder":
        if self._used:
            raise ProbeError("a recorder serves one `with` block; call probe_tui.record again")
        self._rank, rank_count = rank_and_count()
        claim_folder(
            self._folder, self._rank, rank_count, self._overwrite, self._start_step, "overwrite=True"
        )
        self._used = True
        with ExitStack() as cleanup:
            cleanup.callback(self._tracer.discard_step)
            if _among(self._rank, self._ranks):
                cleanup.enter_context(self._tracer.installed())
            self._begin_step()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        cleanup, self._cleanup = self._cleanup, None
        with cleanup or ExitStack():
            if kind is None:
                self._tracer.finish_step()
            else:  # the step that ends in `assert loss.isfinite()` is the one that holds the NaN
                with suppress(Exception):  # a failure to write it must not hide the run's own error
                    self._tracer.finish_step(error)

    def step(self) -> None:
        """Finish this step's file, and begin the next step. The end of the block finishes the last one."""
        self._require_running("step")
        self._tracer.finish_step()
        self._step += 1
        self._begin_step()

    def save(self, name: str, value: object) -> None:
        """Add a tensor, an array or a plain value to this step, or a list, dict or dataclass of them."""
        self._require_running("save")
        self._tracer.save(str(name), value)

    def _begin_step(self) -> None:
        if _among(self._rank, self._ranks) and _among(self._step, self._steps):
            self._tracer.begin_step(step_path(self._folder, self._step, self._rank), self._start_step)

    def _require_running(self, method: str) -> None:
        if self._cleanup is None:
            raise ProbeError(f"call {method}() inside `with probe_tui.record(...) as recorder:`")


def _among(number: int, chosen: Container[int] | None) -> bool:
    return chosen is None or number in chosen
