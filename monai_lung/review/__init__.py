"""The local page on which a person reviews a results folder."""

from monai_lung.review.server import serve

__all__ = ["serve"]
