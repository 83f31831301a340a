import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from monai_lung.cli import main
from monai_lung.ct.grid import Grid
from monai_lung.ct.reading import find_scans
from monai_lung.ct.scan import Scan
from monai_lung.data.phantom import write_dicom
from monai_lung.errors import InputError
from monai_lung.files import sha256_of
from tests.bundle_runs import GRID, ball, run, write_item

WIDE = Grid.axial((9, 30, 220), (2.0, 0.9, 0.8), (5, -7, 30)).crop(np.s_[::-1, ::-1, :])
CENTRES = [(4, 14, 20), (3, 16, 150)]


def infer(bundle, folder, **overrides):
    run(bundle, ["inference"], dataset_dir=folder / "image", output_dir=folder / "out", **overrides)


def write_points(folder, *rows):
    lines = ["seriesuid,coordX,coordY,coordZ", *(",".join([name, *map(str, point)]) for name, point in rows)]
    (folder / "points.csv").write_text("\n".join(lines))
    return folder / "points.csv"


def write_wide_scan(folder):
    write_item(folder, "wide", ball(CENTRES[0], 4, WIDE) | ball(CENTRES[1], 6, WIDE), WIDE)


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def test_the_bundle_and_the_command_line_write_the_same_mask(trained, tmp_path):
    write_wide_scan(tmp_path)
    write_item(tmp_path, "unlisted", ball((4, 12, 15), 5))
    points = write_points(tmp_path, *(("wide", WIDE.to_mm(centre)) for centre in CENTRES))
    infer(trained, tmp_path, points=points)
    options = ["--points", points, "--bundle", trained, "--output", tmp_path / "cli"]
    assert main(["segment", *map(str, [tmp_path / "image", *options])]) == 0
    ours, theirs = (tmp_path / folder / "wide/nodules.nii.gz" for folder in ("out", "cli"))
    assert [voxels(ours)[centre] for centre in CENTRES] == [1, 2]
    np.testing.assert_array_equal(voxels(ours), voxels(theirs), strict=True)
    for geometry in (sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
        assert geometry(sitk.ReadImage(ours)) == pytest.approx(geometry(sitk.ReadImage(theirs)))
    assert not (tmp_path / "out/unlisted").exists()


def test_bad_scans_do_not_stop_a_crop_that_is_outlined_from_its_centre(trained, tmp_path):
    write_wide_scan(tmp_path)
    write_item(tmp_path, "zcrop", ball((4, 12, 15), 5))
    (tmp_path / "image/broken.nii.gz").write_text("not a scan")
    with pytest.raises(InputError, match=r"(?s)2 of 3 scans.*broken.*wide.*give --points"):
        infer(trained, tmp_path)
    assert voxels(tmp_path / "out/zcrop/nodules.nii.gz")[4, 12, 15] == 1


def test_a_point_outside_the_only_scan_is_named(trained, tmp_path):
    write_wide_scan(tmp_path)
    with pytest.raises(InputError, match="is outside"):
        infer(trained, tmp_path, points=write_points(tmp_path, ("wide", (900, 0, 0))))


def test_a_rerun_replaces_its_own_mask_but_not_a_corrected_one(trained, tmp_path):
    write_item(tmp_path, "crop", ball((4, 12, 15), 5))
    infer(trained, tmp_path)
    infer(trained, tmp_path, points=write_points(tmp_path, ("crop", GRID.to_mm((4, 12, 15)))))
    mask, corrected = tmp_path / "out/crop/nodules.nii.gz", tmp_path / "label/crop.nii.gz"
    write_item(tmp_path, "crop", ball((4, 12, 15), 2))
    shutil.copyfile(corrected, mask)
    with pytest.raises(InputError, match="are kept"):
        infer(trained, tmp_path)
    assert mask.read_bytes() == corrected.read_bytes()


def test_a_mask_that_0_2_0_wrote_is_still_its_own(trained, tmp_path):
    write_item(tmp_path, "crop", ball((4, 12, 15), 5))
    (tmp_path / "out/crop").mkdir(parents=True)
    mask = shutil.copyfile(tmp_path / "image/crop.nii.gz", tmp_path / "out/crop/nodules.nii.gz")
    mask.with_name(".nodules.nii.gz.sha256").write_text(f"{'0' * 64}\n{sha256_of(mask)}\n")
    infer(trained, tmp_path)
    assert voxels(mask).min() == 0


def test_the_series_that_inference_advises_can_be_given(trained, tmp_path):
    for name, step in (("thin", 1), ("thick", 2)):
        hu = np.where(ball((4, 12, 15), 5), 30, -850).astype(np.int16)
        write_dicom(Scan.from_stored(hu[::step], GRID.crop(np.s_[::step, :, :])), tmp_path / "image" / name)
    wanted, _ = find_scans([tmp_path / "image"])
    uid = pydicom.dcmread(wanted.files[0]).SeriesInstanceUID
    infer(trained, tmp_path, series=uid)
    assert len(list(tmp_path.glob("out/*/nodules.nii.gz"))) == 1


def test_an_image_that_is_windowed_already_is_refused(trained, tmp_path):
    write_item(tmp_path, "crop", ball((4, 12, 15), 5))
    window = {"preprocessing#transforms#1": {"_target_": "monai_lung.transforms.WindowHUd"}}
    with pytest.raises(InputError, match="not in HU"):
        infer(trained, tmp_path, **window)


def test_a_bundle_without_weights_does_not_borrow_any(trained_copy, tmp_path):
    write_item(tmp_path, "crop", ball((4, 12, 15), 5))
    (trained_copy / "models/model.pt").unlink()
    with pytest.raises(InputError, match=r"model\.pt is missing"):
        infer(trained_copy, tmp_path)
