import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Orientationd

from monai_lung.errors import InputError
from monai_lung.transforms import CropROId, LabelledSlicesd, NoduleCentresd, RandSliced, SegmentLungsd
from tests.transforms.volumes import box_label, like, random_volume

TO_AXIAL = Orientationd(["image", "label"], axcodes="LPS", labels=None)


def volume(values, pixel_mm=1.0):
    return MetaTensor(
        torch.tensor(values, dtype=torch.float32)[None], affine=torch.tensor([pixel_mm] * 2 + [2, 1]).diag()
    )


def stack(**facts):
    """Twelve slices, each holding its own number, with a nodule in 4 and 5 and a doubtful one in 5."""
    label, other = np.zeros((2, 6, 6, 12))
    label[1, 1, 4:6], other[4, 4, 5] = 3, 1
    volumes = {"image": np.broadcast_to(np.arange(12), label.shape), "label": label, "other_nodules": other}
    return {key: volume(values) for key, values in volumes.items()} | facts


def numbers(slices):
    return [int(each["image"].max()) for each in slices]


@pytest.mark.parametrize("seed", range(6))
def test_each_slice_of_a_nodule_is_centred_however_the_scan_is_stored(seed):
    image = random_volume(seed)
    chain = Compose([NoduleCentresd(), CropROId(around="point", size_voxels=(7, 7, 1)), TO_AXIAL, LabelledSlicesd()])
    slices = chain({"image": image, "label": box_label(image)})
    assert len({each["coordZ"] for each in slices}) == len(slices) == 5
    assert all(np.array_equal(each["label"][0], np.pad(np.ones((5, 5)), 1)) for each in slices)


def test_a_patch_is_labelled_with_its_own_nodule_alone():
    label = np.zeros((20, 20, 4))
    label[2:5, 2:5, 1], label[9:14, 9:14, 1:3] = 1, 2
    items = NoduleCentresd()({"image": volume(label), "label": volume(label), "nodules": [{"label": 1}, {"label": 2}]})
    assert [(int(item["label"].sum()), *item["point"]) for item in items] == [
        (9, -3, -3, 2),
        (50, -11, -11, 2),
        (50, -11, -11, 4),
    ]


def test_without_a_label_the_points_are_taken_or_else_the_middle_of_each_slice():
    image = volume(np.zeros((5, 9, 2)))
    assert [item["point"] for item in NoduleCentresd()({"image": image, "points": [(0, -1, 2)]})] == [(0, -1, 2)]
    assert [tuple(item["point"]) for item in NoduleCentresd()({"image": image})] == [(-2, -4, 0), (-2, -4, 2)]


def test_empty_slices_come_only_from_scans_in_which_all_nodules_are_labelled():
    assert numbers(LabelledSlicesd()(stack())) == [4, 5]
    assert numbers(LabelledSlicesd(empty_slices=2)(stack())) == [2, 4, 5, 9]
    assert numbers(LabelledSlicesd(empty_slices=99)(stack())) == list(range(12))
    assert numbers(LabelledSlicesd(empty_slices=2)(stack(all_nodules_labelled=False))) == [4, 5]


def test_a_doubtful_nodule_is_neither_nodule_nor_background():
    label = LabelledSlicesd()(stack())[1]["label"]
    assert (label[0, 1, 1], label[0, 4, 4], label.sum()) == (1, 2, 3)


def test_slices_that_are_not_axial_and_a_label_with_nothing_left_are_refused():
    item = stack()
    with pytest.raises(ValueError, match="Orientationd"):
        LabelledSlicesd()(Orientationd(list(item), axcodes="SLP", labels=None)(item))
    with pytest.raises(InputError, match="No nodule is left"):
        LabelledSlicesd(empty_slices=2)(item | {"label": like(item["label"], np.zeros((6, 6, 12)))})


@pytest.mark.parametrize(("empty_slices", "share"), [(0, 0), (10, 0.25)])
def test_empty_slices_get_their_share_of_the_draws_however_many_they_are(empty_slices, share):
    slices, draw = LabelledSlicesd(empty_slices)(stack()), RandSliced(empty_share=0.25).set_random_state(0)
    drawn = numbers(draw(slices) for _ in range(400))
    assert set(drawn) == set(numbers(slices))
    assert 1 - np.isin(drawn, (4, 5)).mean() == pytest.approx(share, abs=0.06)


@pytest.mark.parametrize(("pixel_mm", "width"), [(1.0, 100), (2.5, 128)], ids=["crop", "whole slice"])
def test_the_lung_in_one_slice_keeps_its_nodules_and_loses_the_chest_wall(pixel_mm, width):
    x, y = np.indices((128, width)) - 64
    radius, in_lung, on_pleura = (
        np.hypot(x, y),
        np.hypot(x, y - 9) < 7,
        np.hypot(x - 44 + 6 / pixel_mm, y) < 8 / pixel_mm,
    )
    hu = np.select([in_lung | on_pleura, radius < 44, radius < 58], [30, -850, 40], -1000)
    hu[64, 14] = -600  # noise in the wall
    blank = SegmentLungsd(within_crops=True, blank_outside=True, margin_mm=5)
    result = blank({"image": volume(hu[..., None], pixel_mm)})
    image, lungs = (result[key].numpy()[0, ..., 0] for key in ("image", "lungs"))
    assert (image == hu)[(radius < 44) | on_pleura].all()
    assert (image[(radius > 50) & (radius < 52)] == -1000).all()
    assert lungs[0, 0] == (pixel_mm == 1)  # a crop cannot tell the room's air from lung
