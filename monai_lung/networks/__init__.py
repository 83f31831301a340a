"""The two papers' networks."""

from monai_lung.networks.igsm_unet import IGSMUNet
from monai_lung.networks.s3tunet import S3TUNet

__all__ = ["IGSMUNet", "S3TUNet"]
