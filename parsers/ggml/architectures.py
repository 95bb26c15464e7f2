"""What `convert_hf_to_gguf.py` changes on purpose, by `general.architecture`."""

import numpy as np

from probe_tui.parsers.model.lazy import Array

INTERLEAVED = frozenset(
    (
        "llama", "llama-embed", "mistral3", "smollm3", "arcee", "granite", "granitemoe", "olmo", "deci",
        "minicpm", "xverse", "arctic", "deepseek",
    )
)  # fmt: skip
NORMS_PLUS_ONE = frozenset(("gemma", "gemma2", "gemma3", "gemma-embedding"))
TRANSPOSED = frozenset(("gpt2",))
TRIMMED_VOCABULARY = frozenset(("gemma3",))  # the embedding loses the rows that no token has
_UNCHANGED = frozenset(
    ("qwen2", "qwen2moe", "qwen3", "qwen3moe", "phi2", "phi3", "olmo2", "olmoe", "starcoder2", "command-r")
)
KNOWN = INTERLEAVED | NORMS_PLUS_ONE | TRANSPOSED | _UNCHANGED


def source_rows(rows: Array, head_size: int) -> Array:
    """Where rows of q or k were in the checkpoint. The converter interleaves the halves of each head."""
    head, row = np.divmod(rows, head_size)
    found: Array = head * head_size + row // 2 + row % 2 * (head_size // 2)
    return found


def unknown_notice(architecture: str) -> str:
    return (
        f"what the converter changes in {architecture[:40]!r} is not known, so a difference may be intended"
    )
