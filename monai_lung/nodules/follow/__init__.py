"""Comparing the nodules of two scans: where each lies in the other, and whether it has grown."""
