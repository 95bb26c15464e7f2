"""The cores that the running job may use, which the scheduler sets."""

from contextvars import ContextVar

cores: ContextVar[int] = ContextVar("cores", default=1)
