"""Matching: which tensor of the test run is which tensor of the golden one."""
