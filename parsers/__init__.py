"""Reads dumps into blocks of slots and calls. No array is read until it is asked for."""
