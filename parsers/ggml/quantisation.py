"""The error that each of ggml's quantised types leaves in a healthy weight."""

# Relative L2. docs/formats/gguf.md says how they were measured.
ERRORS = {
    "Q8_0": 0.006,
}


def error_of_bits(bits: float) -> float:
    """For a type that was not measured. Each bit an element halves the error."""
    return min(2 * 2**-bits, 0.5)
