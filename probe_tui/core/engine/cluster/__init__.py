"""Runs jobs on a Dask cluster that shares the file system."""
