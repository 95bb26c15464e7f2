"""The errors whose text is meant for the user."""


class ProbeError(Exception):
    """No comparison can be made. The message names the cause and the way out."""


class DumpError(ProbeError):
    """A file cannot be read. The message gives the cause; whoever catches it adds the file's name."""


def describe(error: BaseException) -> str:
    """One line on why a read failed, without the absolute path that OSError would add."""
    if isinstance(error, ProbeError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    return f"{type(error).__name__}: {error}".splitlines()[0]
