"""The errors whose text is meant for the user."""

import errno
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

_SPARE_BYTES = 1 << 26  # more than a sound read asks for at once
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN)  # as on a network file system
_SHORTAGES = {
    errno.EMFILE: "too many open files (see ulimit -n)",
    errno.ENFILE: "too many open files in the system",
    errno.ENOMEM: "out of memory (MemoryError; see ulimit -v)",
    errno.EAGAIN: "too many processes or threads (see ulimit -u and ulimit -v)",
    errno.ENOBUFS: "the system has no buffer space",
}


class ProbeError(Exception):
    """No comparison can be made. The message names the cause and the way out."""


class DumpError(ProbeError):
    """A file cannot be read. The message gives the cause; whoever catches it adds the file's name."""


class TransientError(DumpError):
    """Its cause may go away while the file stays as it is, as when a link's target comes back."""


class TransientProblem(str):
    """The text of such a cause. A result that holds one is not cached."""

    __slots__ = ()


class FatalError(ProbeError):
    """Ends the comparison, also from inside a job. It never becomes a row, and is never cached."""


class MachineError(FatalError):
    """The machine failed, which says nothing about the dumps."""

    def __str__(self) -> str:
        return f"a fault of the machine, not of the dumps: {self.args[0]}"


def as_fatal(error: BaseException) -> FatalError | None:
    """The error that must end the comparison, or None if a file may be to blame for this one."""
    if isinstance(error, FatalError):
        return error
    if isinstance(error, MemoryError):
        return MachineError(_SHORTAGES[errno.ENOMEM])
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        return MachineError(_SHORTAGES[error.errno])
    if isinstance(error, RuntimeError) and error.args == ("can't start new thread",):
        return MachineError(_SHORTAGES[errno.EAGAIN])
    if isinstance(error, ImportError):  # as when there is no room to map it
        first_cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
        return MachineError(f"a library cannot be loaded ({describe(first_cause)})")
    # A failed allocation can come out as almost any error, and HDF5 words it like damage.
    if not isinstance(error, ProbeError) and not getattr(error, "errno", None) and not has_room(_SPARE_BYTES):
        return MachineError(_SHORTAGES[errno.ENOMEM])
    return None


def has_room(size: int) -> bool:
    """Whether this process may have that many more bytes. None is touched, so asking costs nothing."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except (OSError, MemoryError):
        return False
    return True


def raise_if_fatal(error: BaseException) -> None:
    if fatal := as_fatal(error):
        raise fatal from None


def file_problem(error: BaseException) -> str:
    """Why a file cannot be read, for its row or notice. Raises FatalError if the file is not to blame."""
    raise_if_fatal(error)
    is_damage = isinstance(error, ProbeError) and not isinstance(error, TransientError)
    return describe(error) if is_damage else TransientProblem(describe(error))


def as_error(problem: str, file: str = "") -> DumpError:
    """A problem, to be raised again as what it was."""
    kind = TransientError if isinstance(problem, TransientProblem) else DumpError
    return kind(f"{file}: {problem}" if file else str(problem))


@contextmanager
def unless_unreadable() -> Iterator[None]:
    """For a look at a file whose own row will report what is wrong with it.

    An error that may not recur is raised, so that no result which it has changed is cached.
    """
    try:
        yield
    except (OSError, DumpError) as error:
        if isinstance(error, OSError) and error.errno in (*_SHORTAGES, *_PASSING):
            raise


def describe(error: BaseException) -> str:
    """One line on why something failed, without the absolute path that OSError would add."""
    if isinstance(error, ProbeError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    return f"{type(error).__name__}: {error}".splitlines()[0]
