"""The public functions that need more than core: the recorder, or the explorer."""
