"""Keeps Dynamo, the tracer of `torch.compile`, from compiling the recorder's own functions."""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_dynamo: Any = torch._C._dynamo.eval_frame


def set_skipped(code: CodeType, itself: bool, callees: bool = False) -> None:
    if hasattr(_dynamo, "set_code_exec_strategy"):
        actions = (getattr(_dynamo._FrameAction, "SKIP" if on else "DEFAULT") for on in (itself, callees))
        _dynamo.set_code_exec_strategy(code, _dynamo._FrameExecStrategy(*actions))
    elif itself:  # older releases can skip only the function itself
        _dynamo.skip_code(code)


def never_compiled(function: Function) -> Function:
    """For a hook that compiled code may reach. What it calls is not compiled either."""
    set_skipped(function.__code__, itself=True, callees=True)
    return function


def passed_over(function: Function) -> Function:
    """For a wrapper. What it calls is compiled as if there were none."""
    set_skipped(function.__code__, itself=True)
    return function
