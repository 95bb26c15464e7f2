"""The error that each of ggml's quantised types leaves in a healthy weight."""

# Relative L2. docs/formats/gguf.md says how they were measured.
ERRORS = {
    "Q8_0": 0.006, "Q6_K": 0.018, "Q5_K": 0.037, "Q5_1": 0.039, "Q5_0": 0.044,
    "Q4_K": 0.073, "IQ4_NL": 0.078, "IQ4_XS": 0.078, "Q4_1": 0.08, "Q4_0": 0.089, "MXFP4": 0.12,
    "IQ3_S": 0.14, "Q3_K": 0.15, "IQ3_XXS": 0.19,
    "IQ2_S": 0.26, "Q2_K": 0.3, "IQ2_XS": 0.31, "IQ2_XXS": 0.35, "IQ1_M": 0.47, "IQ1_S": 0.5,
}  # fmt: skip


def error_of_bits(bits: float) -> float:
    """For a type that was not measured. Each bit an element halves the error."""
    return min(2 * 2**-bits, 0.5)
