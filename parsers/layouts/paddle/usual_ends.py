"""Reads the figures of many lines at once, where a line ends as nearly all do:

    , num_zero=0, max=2.001953e+00, min=-2.324219e+00, mean=6.218338e-02

It goes backwards from the newline, since the words before the figures have no fixed length.
"""

from typing import NamedTuple

import numpy as np

from probe_tui.parsers.model.lazy import Array

# Each character of a %e figure lies between these. Between "+" and "-" there is also a comma.
_LOWEST, _HIGHEST = (np.frombuffer(it, np.uint8)[:, None] for it in (b"0.000000e+00", b"9.999999e-99"))
_FIGURE_BYTES, _DECIMALS = len(_LOWEST), 6
# What each counts for in the digits, and in the exponent. A float32 holds either exactly.
_PLACES = np.array([[1e6, 0, 1e5, 1e4, 1e3, 100, 10, 1, 0, 0, 0, 0], [0] * 10 + [10, 1]], np.float32)
_EXPONENT_SIGN = 9
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_COUNT_DIGITS = 15


class Ends(NamedTuple):
    """A row a line. The other columns mean nothing where it is not usual."""

    is_usual: Array
    start: Array  # of its first comma
    zero: Array
    max: Array
    min: Array
    mean: Array


def read_ends(text: bytes, newlines: Array) -> Ends:
    cursors = _Cursors(text, newlines)
    mean, low, high = (cursors.figure(name) for name in (b", mean=", b", min=", b", max="))
    zeros = cursors.count(b", num_zero=")
    return Ends(cursors.fits, cursors.at, zeros, high, low, mean)


class _Cursors:
    """One in each line. Each passes over what stands before it, and notes whether that was as expected."""

    def __init__(self, text: bytes, at: Array) -> None:
        self._text = text.ljust(_FIGURE_BYTES)
        self.at, self.fits = at.copy(), np.ones(len(at), bool)

    def figure(self, name: bytes) -> Array:
        written = self._before(_FIGURE_BYTES)
        self.at -= _FIGURE_BYTES
        # A row for each place in a figure, which NumPy works through much faster than many short rows.
        offsets = written.view(np.uint8).reshape(-1, _FIGURE_BYTES).T.copy() - _LOWEST
        self.fits &= (offsets <= _HIGHEST - _LOWEST).all(axis=0) & (offsets[_EXPONENT_SIGN] != 1)
        digits, exponent = _PLACES @ offsets.astype(np.float32)
        power = np.where(offsets[_EXPONENT_SIGN], -exponent, exponent).astype(np.intp) - _DECIMALS
        # One operation on two exact numbers rounds just as float() does.
        factor = _EXACT_POWERS.take(np.abs(power), mode="clip")
        values = np.where(power < 0, digits / factor, digits * factor)
        is_extreme = self.fits & (np.abs(power) >= len(_EXACT_POWERS))
        values[is_extreme] = written[is_extreme].astype(np.float64)
        is_negative = self._before(1).view(np.uint8) == ord("-")
        self.at -= is_negative
        self._pass_over(name)
        signed: Array = np.where(is_negative, -values, values)
        return signed

    def count(self, name: bytes) -> Array:
        values, end = np.zeros(len(self.at)), self.at.copy()
        for power in _EXACT_POWERS[:_COUNT_DIGITS]:
            digit = self._before(1).view(np.uint8) - ord("0")
            if not (is_digit := (digit <= 9) & self.fits).any():
                break
            values += power * (digit * is_digit).astype(np.float64)
            self.at -= is_digit
        self.fits &= self.at < end
        self._pass_over(name)
        return values

    def _pass_over(self, word: bytes) -> None:
        """Eight bytes at a time, which compare as one integer."""
        while part := word[-8:]:
            found = self._before(8).view("<u8") >> np.uint64(8 * (8 - len(part)))
            self.fits &= found == np.uint64(int.from_bytes(part, "little"))
            self.at -= len(part)
            word = word[:-8]

    def _before(self, size: int) -> Array:
        windows: Array = np.ndarray(len(self._text) - size + 1, f"S{size}", self._text, strides=(1,))
        before: Array = windows[np.maximum(self.at - size, 0)]
        return before
