"""Makes text from a dump safe to show. It needs no NumPy, so it can report that NumPy will not load."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a dump, without the control characters that a terminal would obey."""
    return _UNPRINTABLE.sub("\ufffd", text)
