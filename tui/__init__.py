"""The command line and the explorer. Shows numbers, never computes them."""
