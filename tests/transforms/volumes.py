"""Small volumes in odd orientations, placed in the patient without the package's own geometry code."""

import numpy as np
import torch
from monai.data import MetaTensor
from scipy.spatial.transform import Rotation

SLOPE_HU_PER_MM = np.array([3.0, -5.0, 7.0])


def random_volume(seed):
    """An image whose HU are a linear function of position, on an oblique grid stored in any order."""
    rng = np.random.default_rng(seed)
    directions = np.eye(3)[:, rng.permutation(3)] * rng.choice([-1, 1], 3)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(rng.uniform(-0.2, 0.2, 3)).as_matrix() @ directions * rng.uniform(0.5, 2.5, 3)
    affine[:3, 3] = rng.uniform(-30, 30, 3) + np.array([60, 60, 0])
    image = MetaTensor(torch.zeros(1, *rng.permutation([14, 17, 20])), affine=torch.from_numpy(affine))
    return like(image, ramp(points_lps(image)))


def ramp(points):
    return points @ SLOPE_HU_PER_MM - 500


def like(volume, values):
    return MetaTensor(torch.tensor(values, dtype=torch.float32)[None], affine=volume.affine.clone())


def points_lps(volume):
    """(X, Y, Z, 3): where each voxel lies."""
    affine = volume.affine.numpy()
    indices = np.moveaxis(np.indices(volume.shape[1:]), 0, -1)
    return (indices @ affine[:3, :3].T + affine[:3, 3]) * (-1, -1, 1)


def indices_in(volume, points):
    affine = volume.affine.numpy()
    return (points * (-1, -1, 1) - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T


def box_label(volume):
    label = np.zeros(volume.shape[1:])
    label[2:7, 6:11, 8:13] = 7
    return like(volume, label)


def assert_same_volume(actual, expected, atol=0):
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-6)
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=atol)
