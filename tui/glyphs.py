"""Stand-ins for the symbols that we draw, on a terminal that has only ASCII."""

import os
import sys

_STAND_INS = {
    "x": "✗×",
    "~": "≈…",
    "v": "✓▾↓▼",
    "#": "≠█▇▆",
    "N": "∞",
    ">": "→▶▸›≥▌",
    "<": "←◀≤",
    "^": "↑▲▀",
    "-": "─−▔▃╸",
    "_": "▁",
    "=": "━",
    "|": "│┃",
    "+": "┤├┼╭╮╰╯┏┓┗┛▒▄▅",
    ".": "·▂",
    ":": "░",
    "%": "▓",
    "o": "●",
    "*": "•◆",
    "?": "\ufffd",
}
_TO_ASCII = str.maketrans(
    {symbol: stand_in for stand_in, symbols in _STAND_INS.items() for symbol in symbols} | {"±": "~"}
)


def terminal_encoding() -> str:
    return (getattr(sys.__stdout__, "encoding", None) or "utf-8").lower()


def wants_ascii() -> bool:
    """Under LANG=C, Python writes UTF-8 and sets LC_CTYPE to say so, but the terminal may not show it."""
    own_choice = os.environ.get("LC_CTYPE", "").removeprefix("C.UTF-8")
    locale = os.environ.get("LC_ALL") or own_choice or os.environ.get("LANG")
    return locale in ("C", "POSIX") or "utf" not in terminal_encoding()


def to_ascii(text: str) -> str:
    """Our own symbols only: a name in another script is left for the terminal to try."""
    return text.replace(" → ", " ->").translate(_TO_ASCII)
