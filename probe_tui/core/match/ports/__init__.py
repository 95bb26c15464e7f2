"""Pairs two implementations of a model by their values. `porting` is the way in."""
