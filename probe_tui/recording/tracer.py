"""Follows a run through its modules and ops, and hands each call to the current step."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from probe_tui.parsers.errors import ProbeError
from probe_tui.recording.calls import RecordedCall
from probe_tui.recording.modules import (
    chosen_modules,
    may_run_fused,
    own_parameters,
    parameter_paths,
    saved_buffers,
    uncalled_parts,
)
from probe_tui.recording.ops import OpMode, op_result, without_op_modes
from probe_tui.recording.patches import watching
from probe_tui.recording.step import Step
from probe_tui.recording.updates import UpdateWatcher


class _Position(threading.local):
    inside: RecordedCall | None = None  # the innermost recorded module


class Tracer:
    def __init__(self, model: object, patterns: list[str] | None, ops: bool, statistics_only: bool) -> None:
        if not isinstance(model, nn.Module):
            raise ProbeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        self._model = model
        self._patterns = patterns
        self._modules = chosen_modules(model, patterns)
        self._ops = ops
        self._statistics_only = statistics_only
        self._position = _Position()
        self._process = os.getpid()
        self._step: Step | None = None
        self._called: set[int] = set()  # the modules of this step, by id
        self._updates = UpdateWatcher(self._current_step, lambda: parameter_paths(self._modules.values()))

    @contextmanager
    def installed(self) -> Iterator[None]:
        self._process = os.getpid()
        with (
            # Forward hooks would be copied and pickled with the model, and turn off the fused kernel of
            # TransformerEncoderLayer, which changes its results.
            watching(nn.Module, "__call__", self._call_module),
            self._updates.installed(),
            OpMode(self._call_op) if self._ops else nullcontext(),
        ):
            yield

    def begin_step(self, path: Path, start_step: int) -> None:
        self._step = Step(path, self._statistics_only, start_step, self._updates.note_gradient)
        self._called.clear()
        self._updates.begin_step()

    def finish_step(self, error: BaseException | None = None) -> None:
        options = {
            "recorded modules": ", ".join(self._patterns or ["all"]),
            "recorded ops": str(self._ops),
            "statistics only": str(self._statistics_only),
        }
        try:
            if step := self._current_step():
                if self._updates.has_updated:
                    self._add_buffers(step)
                step.finish(self._model, options, error)
        finally:
            self.discard_step()

    def _add_buffers(self, step: Step) -> None:
        for module, path in self._modules.values():
            if buffers := saved_buffers(module):
                name = ".".join(filter(None, ("Buffers", path)))
                call = RecordedCall("buffers", type(module).__name__, path, "update", name=name)
                step.add_call(call, values=buffers)

    def discard_step(self) -> None:
        step, self._step = self._current_step(), None
        if step is not None:
            step.close()

    def save(self, name: str, value: object) -> None:
        if step := self._current_step():
            step.save(self._call_here("saved", name), value)

    def _current_step(self) -> Step | None:
        """A data loader's forked worker inherits the file, and must not write to it."""
        return self._step if os.getpid() == self._process else None

    def _watched_step(self) -> Step | None:
        """`torch.jit.trace` would take our reads for a part of the model."""
        return None if torch._C._is_tracing() else self._current_step()

    def _call_here(self, kind: str, op: str) -> RecordedCall:
        inside = self._position.inside
        return RecordedCall(kind, op, inside.module if inside else "", parent=inside)

    def _call_module(
        self, call_it: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any
    ) -> Any:
        run = partial(call_it, module)
        with without_op_modes() if self._ops and may_run_fused(module) else nullcontext():
            step = self._watched_step()
            if step is None or id(module) not in self._modules:
                return run(*args, **kwargs)
            outer = self._position.inside
            call = RecordedCall("module", type(module).__name__, self._modules[id(module)][1], parent=outer)
            begun = step.begin_call(call, args, kwargs)
            self._position.inside = call
            try:
                result = step.run_call(begun, run, args, kwargs)
            finally:
                self._position.inside = outer
            self._called.add(id(module))
            # A lazy module has its parameters only now.
            step.end_call(begun, result, own_parameters(module), self._borrowed_parameters(module))
            return result

    def _borrowed_parameters(self, module: nn.Module) -> dict[str, Tensor]:
        return {
            name: parameter
            for path, part in uncalled_parts(module, self._called)
            if id(part) in self._modules
            for name, parameter in part.named_parameters(path, recurse=False)
            if not nn.parameter.is_lazy(parameter)
        }

    def _call_op(
        self, run: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        step = self._watched_step()
        if step is None or (self._patterns is not None and self._position.inside is None):
            return run(*args, **kwargs)
        begun = step.begin_call(self._call_here("op", name), args, kwargs)
        result = step.run_call(begun, run, args, kwargs)
        step.end_call(begun, op_result(name, args, kwargs, result), {}, {})
        return result
