"""The two papers' networks, the describer's, and a wrapper for any other."""

from monai_lung.networks.any_size import AnySize
from monai_lung.networks.igsm_unet import IGSMUNet
from monai_lung.networks.rating_net import RatingNet
from monai_lung.networks.s3tunet import S3TUNet

__all__ = ["AnySize", "IGSMUNet", "RatingNet", "S3TUNet"]
