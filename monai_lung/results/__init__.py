"""The output folder: findings, decisions, and which files are ours."""

from monai_lung.results.editing import Results
from monai_lung.results.findings import Finding, Findings

__all__ = ["Finding", "Findings", "Results"]
