"""Outlines and findings against labels, with intervals, in NumPy and SciPy. docs/evaluation.md defines each figure."""
