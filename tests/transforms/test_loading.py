import nibabel
import numpy as np
import pytest
import torch
from monai.data import DataLoader, Dataset
from monai.transforms import EnsureChannelFirstd, LoadImaged, Orientation, SaveImage

from monai_lung.ct.reading import find_scans, read_scan
from monai_lung.data.phantom import make_phantom, write_dicom
from monai_lung.errors import InputError
from monai_lung.transforms import LoadImageAsHUd
from monai_lung.transforms.conversion import from_axial, grid_of, to_axial, to_scan
from tests.transforms.volumes import assert_same_volume, box_label, like, ramp, random_volume


def save(volume, path):
    nibabel.save(nibabel.Nifti1Image(volume.numpy()[0], volume.affine.numpy()), path)
    return str(path)


def write_pair(folder, seed):
    volume = random_volume(seed)
    image = like(volume, np.random.default_rng(seed).integers(-1000, 400, volume.shape[1:]))
    return {"image": save(image, folder / "ct.nii.gz"), "label": save(box_label(image), folder / "label.nii.gz")}


@pytest.mark.parametrize("seed", range(8))
def test_loads_what_monai_loads(tmp_path, seed):
    files = write_pair(tmp_path, seed)
    ours = LoadImageAsHUd(label_keys=("label", "absent"))(files)
    theirs = LoadImaged(["image", "label"], ensure_channel_first=True)(files)
    assert list(ours) == ["image", "label"]
    for key in files:
        np.testing.assert_allclose(ours[key].affine, theirs[key].affine, atol=1e-4)
        assert ours[key].dtype == torch.float32
        assert torch.equal(ours[key], theirs[key])
        assert (ours[key].meta["filename_or_obj"], ours[key].meta["scan_id"]) == (files[key], "ct")
    assert EnsureChannelFirstd("image")(ours)["image"].shape == theirs["image"].shape


def test_dicom_through_a_loader_and_monais_writer(tmp_path):
    scan = make_phantom(0, (12, 24, 32), nodule_count=0).scan
    write_dicom(scan, tmp_path / "dicom")
    [source] = find_scans([tmp_path / "dicom"])
    [batch] = DataLoader(Dataset([{"image": source}, {"image": str(source.path)}], LoadImageAsHUd()), batch_size=2)
    for image in batch["image"]:
        assert to_scan(image).info.id == source.id
        SaveImage(print_log=False)(image, filename=tmp_path / "saved")
        saved = read_scan(tmp_path / "saved.nii.gz")
        assert saved.grid.matches(scan.grid)
        assert np.array_equal(saved.hu, scan.hu)


def test_a_label_on_another_grid_is_refused(tmp_path):
    files = write_pair(tmp_path, 0)
    files["label"] = save(box_label(random_volume(1)), tmp_path / "other.nii.gz")
    with pytest.raises(InputError, match=r"other\.nii\.gz"):
        LoadImageAsHUd(label_keys="label")(files)


@pytest.mark.parametrize("seed", range(12))
def test_a_tensor_and_its_scan_agree(seed):
    image = random_volume(seed)
    scan = to_scan(image)
    points = scan.grid.to_mm(np.moveaxis(np.indices(scan.grid.shape), 0, -1))
    np.testing.assert_allclose(scan.hu, ramp(points), atol=1e-3)
    assert np.array_equal(to_axial(image), Orientation("SPL", labels=None)(image).numpy()[0])
    assert_same_volume(from_axial(scan.hu, image), image)
    assert torch.equal(from_axial(np.stack([scan.hu, -scan.hu]), image)[1], -image[0])


def test_a_tensor_in_lps_is_the_same_scan():
    ras = random_volume(0)
    lps = ras.clone()
    lps.affine = torch.diag(torch.tensor([-1.0, -1, 1, 1], dtype=torch.float64)) @ ras.affine
    lps.meta["space"] = "LPS"
    assert grid_of(lps).matches(grid_of(ras))


def test_what_is_not_one_volume_is_refused():
    image = random_volume(0)
    with pytest.raises(TypeError, match="MetaTensor"):
        to_scan(image.as_tensor())
    with pytest.raises(ValueError, match="channel, X, Y, Z"):
        to_scan(image[0])
    with pytest.raises(ValueError, match="one channel"):
        to_axial(torch.cat([image, image]))
    with pytest.raises(ValueError, match="not on the axial grid"):
        from_axial(to_axial(image).T, image)


@pytest.mark.parametrize("seed", range(3))
def test_the_reader_takes_a_metatensor(tmp_path, seed):
    item = write_pair(tmp_path, seed)
    expected = read_scan(item["image"])
    ras = LoadImaged("image")(item)["image"]
    lps = LoadImaged("image", reader="NibabelReader", ensure_channel_first=True)(item)["image"]
    lps.affine, lps.meta["space"] = np.diag([-1.0, -1, 1, 1]) @ lps.affine.numpy(), "LPS"
    for image in (ras, lps):
        scan = read_scan(image)
        assert np.array_equal(scan.hu, expected.hu) and scan.grid.matches(expected.grid)
    with pytest.raises(InputError, match="Give one volume"):
        read_scan(torch.cat([lps, lps]))
