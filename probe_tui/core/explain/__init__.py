"""Names the kind of a difference, if undoing it leaves only rounding."""
