"""Keeps the results of jobs on disk, under keys that change with everything they depend on."""
