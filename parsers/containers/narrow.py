"""Element types that NumPy cannot read as they are stored. Each is a table for `TranslatedExtent`."""

import math
from functools import cache

import numpy as np

FLOAT4 = "float4_e2m1fn"
NIBBLES = bytes(half for byte in range(256) for half in (byte & 15, byte >> 4))  # the low one comes first
BITS = np.unpackbits(np.arange(256, dtype=np.uint8)).tobytes()

# The bits that follow the sign, and how many bits of exponent they announce.
_HIFLOAT8_PREFIXES = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}
_HIFLOAT8_SPECIAL = {0x00: 0.0, 0x80: math.nan, 0x6F: math.inf, 0xEF: -math.inf}


@cache
def hifloat8_as_float32() -> bytes:
    return np.array([_hifloat8(byte) for byte in range(256)], np.float32).tobytes()


def _hifloat8(byte: int) -> float:
    if byte in _HIFLOAT8_SPECIAL:
        return _HIFLOAT8_SPECIAL[byte]
    sign, bits = -1.0 if byte >> 7 else 1.0, f"{byte & 0x7F:07b}"
    for prefix, width in _HIFLOAT8_PREFIXES.items():
        if bits.startswith(prefix):
            rest = bits.removeprefix(prefix)
            # The exponent is a sign, then a magnitude whose leading 1 is not stored.
            exponent = int(("-" if rest[0] == "1" else "") + "1" + rest[1:width], 2) if width else 0
            return math.ldexp(sign * int("1" + rest[width:], 2), exponent - len(rest[width:]))
    return math.ldexp(sign, int(bits, 2) - 23)
