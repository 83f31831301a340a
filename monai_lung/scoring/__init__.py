"""Overlap, FROC and their intervals, in NumPy."""
