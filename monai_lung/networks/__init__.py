"""The two papers' networks, and a wrapper for any other."""

from monai_lung.networks.any_size import AnySize
from monai_lung.networks.igsm_unet import IGSMUNet
from monai_lung.networks.s3tunet import S3TUNet

__all__ = ["AnySize", "IGSMUNet", "S3TUNet"]
