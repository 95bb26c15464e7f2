"""Find where two runs of a model start to differ."""
