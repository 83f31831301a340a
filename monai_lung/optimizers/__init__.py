"""Optimisers that the bundles name."""

from monai_lung.optimizers.muon import ConvMuon

__all__ = ["ConvMuon"]
