import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes
from scipy import ndimage

from monai_lung.ct.reading import read_scan
from monai_lung.data.phantom import make_phantom, write_dicom
from monai_lung.errors import InputError

SMALL = (24, 48, 64)


def test_a_seed_gives_one_phantom():
    first, again, other = (make_phantom(seed, SMALL) for seed in (1, 1, 2))
    assert np.array_equal(first.scan.hu, again.scan.hu)
    assert first.points_mm == again.points_mm != other.points_mm


def test_nodules_are_solid_and_sized_and_the_last_is_on_the_pleura():
    phantom = make_phantom(0)
    scan = phantom.scan
    assert len(phantom.points_mm) == phantom.nodules.max() == 4
    assert phantom.lungs[phantom.nodules > 0].all()
    for label, point in enumerate(phantom.points_mm, start=1):
        centre = scan.voxel_at(point)
        box = tuple(slice(max(at - 16, 0), at + 17) for at in centre)
        nodule = phantom.nodules[box] == label
        assert phantom.nodules[tuple(centre)] == label
        assert -60 < scan.hu[tuple(centre)] < 130
        assert 5.5 < np.cbrt(6 / np.pi * nodule.sum() * scan.grid.voxel_mm3) < 21
        assert phantom.lungs[box][ndimage.binary_dilation(nodule)].all() == (label != 4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("shape", "spacing_mm"), [(SMALL, None), ((32, 64, 64), (3, 2, 1.5))])
def test_every_nodule_of_a_tiny_phantom_is_at_its_point(seed, shape, spacing_mm):
    phantom = make_phantom(seed, shape, spacing_mm)
    assert [phantom.nodules[tuple(phantom.scan.voxel_at(point))] for point in phantom.points_mm] == [1, 2, 3, 4]


def test_too_many_nodules_are_refused():
    with pytest.raises(InputError, match="no room"):
        make_phantom(0, (16, 32, 32), (2, 2, 2), nodule_count=50)


def test_the_series_reads_back_the_same(tmp_path):
    scan = make_phantom(0, SMALL, (5, 3, 2.5)).scan
    write_dicom(scan, tmp_path)
    read = read_scan(tmp_path)
    assert np.array_equal(read.hu, scan.hu)
    assert read.grid.matches(scan.grid)


def test_the_series_says_it_is_synthetic_and_can_be_referenced(tmp_path):
    phantom = make_phantom(0, SMALL)
    write_dicom(phantom.scan, tmp_path)
    images = [pydicom.dcmread(path) for path in sorted(tmp_path.iterdir())]
    assert len({image.SOPInstanceUID for image in images}) == SMALL[0]
    assert all("synthetic" in str(images[0][key].value).lower() for key in ("PatientName", "SeriesDescription"))

    nodule = hd.seg.SegmentDescription(1, "Nodule", codes.SCT.Tissue, codes.SCT.Nodule, "MANUAL")
    seg = hd.seg.Segmentation(
        images, phantom.nodules > 0, "BINARY", [nodule], hd.UID(), 2, hd.UID(), 1, "maker", "model", "1", "1"
    )
    assert seg.pixel_array.sum() == np.count_nonzero(phantom.nodules)
    assert seg.FrameOfReferenceUID == images[0].FrameOfReferenceUID
