import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Orientation, ScaleIntensityRange
from scipy import ndimage

from monai_lung.ct.lungs import NoLungsError
from monai_lung.data.phantom import make_phantom
from monai_lung.transforms import (
    CropROId,
    EnhanceContrastd,
    LoadImageAsHUd,
    ResampleIsotropicd,
    SegmentLungsd,
    WindowHUd,
)
from monai_lung.transforms.conversion import affine_of, to_axial
from tests.transforms.volumes import assert_same_volume, like, points_lps, random_volume


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(0, (60, 72, 96))


def stored_as(codes, phantom):
    image = MetaTensor(torch.tensor(phantom.scan.hu.T)[None].float(), affine=affine_of(phantom.scan.grid))
    return Orientation(codes, labels=None)(image)


def test_window_gives_monais_values_and_leaves_its_input_alone():
    image = random_volume(0)
    windowed = WindowHUd(window_hu=(-600, -450))({"image": image})["image"]
    assert (windowed.min(), windowed.max()) == (0, 1)
    assert_same_volume(windowed, ScaleIntensityRange(-600, -450, 0, 1, clip=True)(image), atol=1e-6)
    assert_same_volume(image, random_volume(0))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, lambda hu: MetaTensor(torch.tensor(hu))])
def test_window_takes_integers_in_any_container(convert):
    hu = convert(np.array([[-3024, -1000, -300, 400, 3000]], np.int16))
    windowed = WindowHUd()({"image": hu})["image"]
    assert type(windowed) is type(hu)
    assert windowed.tolist() == [[0, 0, 0.5, 1, 1]]


def test_contrast_lifts_a_faint_nodule_and_leaves_empty_slices_alone():
    image = np.random.default_rng(0).normal(0.1, 0.01, (96, 96, 3))
    image[:, 80:, 0], image[:, :8, 0] = 1, 0
    image[30:38, 30:38, 0] += 0.05
    image[..., 2] = 0.3
    result = EnhanceContrastd()({"image": MetaTensor(torch.tensor(image)[None])})["image"].numpy()[0]
    assert result[30:38, 30:38, 0].mean() - result[42:50, 30:38, 0].mean() > 1.5 * 0.05
    np.testing.assert_allclose(result.min((0, 1)), image.min((0, 1)), atol=1e-6)
    np.testing.assert_allclose(result.max((0, 1)), image.max((0, 1)), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_contrast_does_not_depend_on_storage_order(seed):
    transform, image = Compose([WindowHUd(), EnhanceContrastd()]), random_volume(seed)
    turn = Orientation("LPS", labels=None)
    assert_same_volume(turn(transform({"image": image})["image"]), transform({"image": turn(image)})["image"])


def test_contrast_refuses_hu():
    with pytest.raises(ValueError, match="WindowHUd first"):
        EnhanceContrastd()({"image": random_volume(0)})


@pytest.mark.parametrize("codes", ["LPS", "AIR"])
def test_lungs_lie_on_the_patients_own_sides(phantom, codes):
    image = stored_as(codes, phantom)
    result = SegmentLungsd()({"image": image})
    assert result["image"] is image
    assert torch.equal(result["lungs"].affine, image.affine)
    towards_left_mm, lungs = points_lps(image)[..., 0], result["lungs"].numpy()[0]
    assert towards_left_mm[lungs == 1].mean() < -30 and towards_left_mm[lungs == 2].mean() > 30
    assert ResampleIsotropicd(spacing_mm=7)(result)["lungs"].unique().tolist() == [0, 1, 2]


@pytest.mark.parametrize("margin_mm", [0, 10])
def test_blanking_keeps_the_margin_and_no_more(phantom, margin_mm):
    result = SegmentLungsd(blank_outside=True, margin_mm=margin_mm)({"image": stored_as("SAL", phantom)})
    hu = to_axial(result["image"])
    distance_mm = ndimage.distance_transform_edt(to_axial(result["lungs"]) == 0, phantom.scan.grid.spacing_mm)
    kept = distance_mm <= 0.98 * margin_mm
    assert np.array_equal(hu[kept], phantom.scan.hu[kept])
    assert np.all(hu[distance_mm > 1.02 * margin_mm] == -1000)


def test_no_lungs_is_an_error(phantom):
    image = stored_as("LPS", phantom)
    for lungless in (like(image, np.zeros(image.shape[1:])), WindowHUd()({"image": image})["image"]):
        with pytest.raises(NoLungsError):
            SegmentLungsd()({"image": lungless})


@pytest.mark.parametrize(
    ("transform", "arguments"),
    [
        (WindowHUd, {"window_hu": (1500, -600)}),
        (EnhanceContrastd, {"tile_mm": 0}),
        (EnhanceContrastd, {"clip_limit": 2}),
        (SegmentLungsd, {"margin_mm": -1}),
        (SegmentLungsd, {"keys": ("image", "label")}),
    ],
)
def test_bad_arguments_are_refused_at_once(transform, arguments):
    with pytest.raises(ValueError, match="got"):
        transform(**arguments)


@pytest.mark.real_data
def test_a_real_nodule_survives_the_whole_chain(real_data):
    patient = "LIDC-IDRI-0008"
    files = {"image": real_data / "scans" / patient, "label": real_data / "references" / patient / "nodules.nii.gz"}
    data = LoadImageAsHUd(label_keys="label")(files)
    blanked = SegmentLungsd(blank_outside=True)(data)
    nodules = data["label"].numpy() > 0
    assert np.array_equal(blanked["image"].numpy()[nodules], data["image"].numpy()[nodules])

    chain = Compose(
        [CropROId(size_mm=32, label_value=2), ResampleIsotropicd(spacing_mm=0.5), WindowHUd(), EnhanceContrastd()]
    )
    result = chain(blanked)
    label = result["label"].numpy() == 2
    assert label.sum() * 0.5**3 == pytest.approx(112.9, rel=0.1)
    assert result["image"].numpy()[label].mean() > 0.5
    assert np.array_equal(chain.inverse(result)["label"].numpy() == 2, data["label"].numpy() == 2)
