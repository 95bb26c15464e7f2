"""Runs the work: plans jobs, feeds them to worker processes, and gathers the results."""
