"""Sees what happens to the gradients after the backward pass: loss scaling, clipping and the update."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from traceback import walk_stack
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from probe_tui.recording import graph
from probe_tui.recording.calls import RecordedCall
from probe_tui.recording.compiled import STEP_WRAPPER
from probe_tui.recording.frames import never_compiled, passed_over
from probe_tui.recording.masters import MasterWeights
from probe_tui.recording.modules import NamedWeight
from probe_tui.recording.patches import watching
from probe_tui.recording.step import Step
from probe_tui.recording.subclasses import unwrapped
from probe_tui.recording.tensors import unobserved

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class UpdateWatcher:
    """Finds every `torch.optim.Optimizer` through torch's global hooks. It only reads."""

    def __init__(
        self, step: Callable[[], Step | None], weights: Callable[[], dict[int, NamedWeight]]
    ) -> None:
        """`weights` gives the recorded parameters by id, as they are now: FSDP swaps them as it runs."""
        self._step, self._weights, self._masters = step, weights, MasterWeights()
        # For each optimizer that has stepped: whether a backward pass has since found its gradients zeroed.
        self._zeroed: WeakKeyDictionary[Optimizer, bool | None] = WeakKeyDictionary()
        self._checked_pass = -1
        self.begin_step()

    def begin_step(self) -> None:
        self._counts: Counter[str] = Counter()
        self._begun: list[tuple[RecordedCall, Tensor]] = []
        self._scaler: RecordedCall | None = None
        self._steps_taken = 0
        self.has_updated = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(register_optimizer_step_pre_hook(self._before))
            undo.enter_context(register_optimizer_step_post_hook(self._after))
            for owner, name, watcher in (
                (torch.amp.GradScaler, "scale", self._scale),
                (torch.amp.GradScaler, "step", self._step_unless_overflowed),
                # `clip_grad_norm_` looks this up when it runs, however the script imported it.
                (torch.nn.utils.clip_grad, "_clip_grads_with_norm_", self._clip),
                (torch.nn.utils, "clip_grads_with_norm_", self._clip),
            ):
                if hasattr(owner, name):  # the last two are new in torch 2.6
                    undo.enter_context(watching(owner, name, watcher))
            yield

    def note_gradient(self) -> None:
        """Called before a gradient is added to any parameter's."""
        if self._checked_pass == graph.backward_pass():
            return
        self._checked_pass = graph.backward_pass()
        for optimizer in [optimizer for optimizer, is_zeroed in self._zeroed.items() if not is_zeroed]:
            weights = map(self._masters.original, weights_of(optimizer))
            gradients = (weight.grad for weight in weights if weight.grad is not None)
            self._zeroed[optimizer] = not any(map(_holds_values, gradients))

    def _new_call(self, kind: str, op: str, stem: str, module: str = "") -> RecordedCall:
        self._counts[stem] += 1
        return RecordedCall(kind, op, module, "update", name=f"{stem}.{self._counts[stem] - 1}")

    def _scale(self, run: Callable[..., Any], scaler: Any, *args: Any, **kwargs: Any) -> Any:
        result = run(scaler, *args, **kwargs)
        self._read_scale(scaler)
        return result

    def _read_scale(self, scaler: Any) -> None:
        if (step := self._step()) and scaler.is_enabled() and self._scaler is None:
            self._scaler = self._new_call("scaler", type(scaler).__name__, "Loss.scale")
            with unobserved():
                step.add_call(self._scaler, values={"scale": float(scaler.get_scale())})

    def _step_unless_overflowed(self, run: Callable[..., Any], scaler: Any, *args: Any, **kw: Any) -> Any:
        self._read_scale(scaler)  # a subclass or compiled code may have scaled the loss unseen
        before = self._steps_taken
        result = run(scaler, *args, **kw)
        if self._scaler is not None and self._steps_taken == before:
            self._scaler.content["values"]["skipped"] = True
        return result

    def _clip(
        self, run: Callable[..., Any], parameters: Any, max_norm: Any, total_norm: Any, *rest: Any, **kw: Any
    ) -> Any:
        if step := self._step():
            call = self._new_call("clip", "clip_grad_norm_", "Gradients.clip")
            with unobserved():
                step.add_call(call, values={"max_norm": float(max_norm), "total_norm": total_norm})
        return run(parameters, max_norm, total_norm, *rest, **kw)

    @never_compiled
    def _before(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Arguments | None:
        if not is_outermost_step():
            return None
        self._begun = []  # what a step that raised has left
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._read_inputs(optimizer)
            return None
        is_first = [True]

        @wraps(closure)
        @passed_over
        def closure_then_read() -> Any:
            """As under Lightning: the gradients exist only once the closure has run."""
            loss = closure()
            if is_first and is_first.pop():
                self._read_inputs(optimizer)
            return loss

        if kwargs.get("closure"):
            return args, kwargs | {"closure": closure_then_read}
        return (args[0], closure_then_read, *args[2:]), kwargs

    @never_compiled
    def _read_inputs(self, optimizer: Optimizer) -> None:
        with unobserved():
            # A fused optimizer is handed the scaled gradients, and itself unscales them or skips the step.
            scale, overflowed = (getattr(optimizer, name, None) for name in ("grad_scale", "found_inf"))
            if overflowed is not None and bool(overflowed):
                return
            self._steps_taken += 1
            if (step := self._step()) is None:
                return
            paths = self._masters.paths(weights_of(optimizer), self._weights())
            for group in optimizer.param_groups:
                settings = {name: _setting(group[name]) for name in optimizer.defaults if name in group}
                for weight in group["params"]:
                    if weight.grad is None or (path := paths.get(id(weight))) is None:
                        continue
                    module, _, name = path.rpartition(".")
                    call = self._new_call("update", name, f"Optimizer.{path}.update", module)
                    gradient = weight.grad if scale is None else weight.grad / float(scale)
                    values = {"before": weight, "gradient": gradient}
                    step.fill_call(
                        call, settings=settings, state=optimizer.state.get(weight, {}), values=values
                    )
                    self._begun.append((call, weight))

    @never_compiled
    def _after(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not is_outermost_step():
            return
        begun, self._begun = self._begun, []
        zeroed, self._zeroed[optimizer] = self._zeroed.get(optimizer), None
        if begun and (step := self._step()):
            whole = self._new_call("optimizer", type(optimizer).__name__, "Optimizer.step")
            for call, weight in begun:
                call.parent = whole
                step.add_call(call, values={"after": weight})
            step.add_call(whole, values={"algorithm": whole.op, "zeroed": zeroed})
            self.has_updated = True


def is_outermost_step() -> bool:
    """For an optimizer's hook. One optimizer can call another, and the outermost has all the parameters."""
    if torch.compiler.is_compiling():
        return False
    return sum(frame.f_code is STEP_WRAPPER for frame, _ in walk_stack(sys._getframe())) == 1


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _holds_values(gradient: Tensor) -> bool:
    try:
        return bool(unwrapped(gradient).any())
    except (RuntimeError, ValueError):  # it has no values to read
        return False


def _setting(value: Any) -> Any:
    """A learning rate can be a tensor."""
    if isinstance(value, list | tuple):
        return [_setting(item) for item in value]
    return value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
