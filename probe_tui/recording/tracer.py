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
from probe_tui.recording import graph
from probe_tui.recording.calls import RecordedCall
from probe_tui.recording.compiled import watching_compiled_code
from probe_tui.recording.modules import (
    chosen_modules,
    class_name,
    gathered_parameters,
    may_run_fused,
    named_weights,
    own_parameters,
    saved_buffers,
    stands_for,
    uncalled_parts,
)
from probe_tui.recording.ops import OpMode, op_result, without_op_modes
from probe_tui.recording.patches import watching
from probe_tui.recording.step import Step
from probe_tui.recording.updates import UpdateWatcher


class _Position(threading.local):
    inside: RecordedCall | None = None  # the innermost recorded module
    wrapped: nn.Module | None = None  # one whose call is being recorded at its wrapper


class Tracer:
    def __init__(self, patterns: list[str] | None, ops: bool, statistics_only: bool) -> None:
        self._model = nn.Module()
        self._patterns = patterns
        self._modules: dict[int, tuple[nn.Module, str]] = {}
        self._ops = ops
        self._statistics_only = statistics_only
        self._position = _Position()
        self._process = os.getpid()
        self._step: Step | None = None
        self._called: set[int] = set()  # the modules of this step, by id
        self._compiled: RecordedCall | None = None  # stands for all compiled code outside the modules
        self._updates = UpdateWatcher(self._current_step, lambda: named_weights(self._modules.values()))

    def follow(self, model: object) -> None:
        if not isinstance(model, nn.Module):
            raise ProbeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        self._model, self._modules = model, chosen_modules(model, self._patterns)

    @contextmanager
    def installed(self) -> Iterator[None]:
        self._process = os.getpid()
        with (
            # Forward hooks would be copied and pickled with the model, and turn off the fused kernel of
            # TransformerEncoderLayer, which changes its results.
            watching(nn.Module, "__call__", self._call_module),
            self._updates.installed(),
            watching_compiled_code(self._enter_compiled_code),
            OpMode(self._call_op) if self._ops else nullcontext(),
        ):
            yield

    def begin_step(self, path: Path, start_step: int) -> None:
        self._step = Step(path, self._statistics_only, start_step, self._updates.note_gradient)
        self._called.clear()
        self._compiled = None
        self._updates.begin_step()

    def finish_step(self, error: BaseException | None = None) -> bool:
        """Returns whether a file was written."""
        options = {
            "recorded modules": ", ".join(self._patterns or ["all"]),
            "recorded ops": str(self._ops),
            "statistics only": str(self._statistics_only),
        }
        try:
            if (step := self._current_step()) is None:
                return False
            if self._updates.has_updated:
                self._add_buffers(step)
            if self._compiled is not None:
                self._keep_unseen_parameters(self._compiled)
            return step.finish(self._model, options, error)
        finally:
            self.discard_step()

    def _add_buffers(self, step: Step) -> None:
        for module, path in self._modules.values():
            if buffers := saved_buffers(module):
                name = ".".join(filter(None, ("Buffers", path)))
                call = RecordedCall("buffers", class_name(module), path, "update", name=name)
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
            step, position = self._watched_step(), self._position
            if (
                step is None
                or id(seen := stands_for(module)) not in self._modules
                or seen is position.wrapped
            ):
                return run(*args, **kwargs)
            outer = position.inside, position.wrapped
            call = RecordedCall(
                "module", class_name(seen), self._modules[id(seen)][1], parent=position.inside
            )
            begun = step.begin_call(call, args, kwargs)
            position.inside, position.wrapped = call, None if seen is module else seen
            try:
                result = step.run_call(begun, run, args, kwargs)
            finally:
                position.inside, position.wrapped = outer
            self._called.add(id(seen))
            is_compiled = "compiled" in call.content
            step.note_gathered(gathered_parameters(module.modules() if is_compiled else [module]))
            # A lazy module has its parameters only now.
            borrowed = {} if is_compiled else self._borrowed_parameters(seen)
            step.end_call(begun, result, own_parameters(seen), borrowed)
            if is_compiled:
                unseen = [part for _, part in uncalled_parts(seen, self._called)]
                step.fill_call(call, parameters=self._watch_unseen(step, call, unseen))
            return result

    def _enter_compiled_code(self) -> None:
        if (step := self._watched_step()) is None:
            return
        if self._position.inside is not None:
            self._position.inside.content["compiled"] = True
        elif self._compiled is None and graph.backward_pass() < 0:
            # Such as a compiled training step. Any module that has not been called yet may run inside it.
            call = self._compiled = RecordedCall("compiled", "compile", "", name="Compiled")
            call.content["compiled"] = True
            unseen = [module for key, (module, _) in self._modules.items() if key not in self._called]
            step.add_call(call, parameters=self._watch_unseen(step, call, unseen))

    def _watch_unseen(self, step: Step, around: RecordedCall, modules: list[nn.Module]) -> dict[str, Tensor]:
        """Records these modules' gradients by their usual names. Returns their parameters, by their paths."""
        found: dict[str, Tensor] = {}
        for module, path in (self._modules[id(module)] for module in modules if id(module) in self._modules):
            own = {name: it for name, it in own_parameters(module).items() if not nn.parameter.is_lazy(it)}
            call = RecordedCall("module", class_name(module), path, parent=around)
            step.watch_unseen(call, own, is_used=around.kind == "module")
            prefix = f"{path}.".removeprefix(f"{around.module}.")
            found |= {prefix + name: parameter for name, parameter in own.items()}
        return found

    def _keep_unseen_parameters(self, compiled: RecordedCall) -> None:
        """A module that was called after all has listed its own."""
        called = {self._modules[key][1] for key in self._called}
        listed = compiled.content["parameters"]
        compiled.content["parameters"] = {
            name: value for name, value in listed.items() if name.rpartition(".")[0] not in called
        }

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
