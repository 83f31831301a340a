import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from monai_lung.ct.reading import read_mask, read_scan
from monai_lung.reports.dicom import write_dicom_results
from monai_lung.workflows.measure import measure
from tests.dicom_series import as_enhanced, irregular_slices, make_slices, random_storage, save_slices, zipped
from tests.reports.test_dicom import dciodvfy_errors, tool, without_type_2


def write(folder, slices):
    """A nodule with a cavity, and one of two voxels, drawn on the source slices."""
    save_slices(slices, folder / "ct")
    scan = read_scan(zipped(folder / "ct", keep=True))
    drawn = np.zeros(scan.source_slices.shape, np.uint16)
    drawn[1:4, 1:6, 1:6], drawn[2, 3, 2:4], drawn[5, 6, 5:7] = 2, 0, 300
    result = measure(scan, scan.to_axial(scan.source_slices.labels_on_grid(drawn)))
    write_dicom_results(folder / "seg.dcm", folder / "sr.dcm", folder / "rtstruct.dcm", result)
    assert np.array_equal(read_mask(folder / "rtstruct.dcm", scan), result.labels)
    return result


def stored_slices(seed):
    return make_slices(*random_storage(np.random.default_rng(seed))[:2])


@pytest.mark.parametrize("multi_frame", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_each_contour_lies_in_the_image_that_it_refers_to(tmp_path, seed, multi_frame):
    slices = (stored_slices(seed) if seed else irregular_slices([0, 2, 4, 8, 10, 12, 15], 15)[0])[::-1]
    write(tmp_path, [as_enhanced(slices)] if multi_frame else slices)
    uids = [one.SOPInstanceUID for one in slices]
    rtstruct = pydicom.dcmread(tmp_path / "rtstruct.dcm")
    assert [len(roi.ContourSequence) for roi in rtstruct.ROIContourSequence] == [3, 1]
    for contour in (contour for roi in rtstruct.ROIContourSequence for contour in roi.ContourSequence):
        (image,) = contour.ContourImageSequence
        source = slices[image.ReferencedFrameNumber - 1 if multi_frame else uids.index(image.ReferencedSOPInstanceUID)]
        normal = np.cross(*np.reshape(source.ImageOrientationPatient, (2, 3)))
        assert np.abs((np.reshape(contour.ContourData, (-1, 3)) - source.ImagePositionPatient) @ normal).max() < 1e-3
    assert not dciodvfy_errors(tmp_path / "rtstruct.dcm")


def test_the_patient_is_carried_over_and_may_be_absent(tmp_path):
    slices = make_slices(SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jo")
    write(tmp_path, slices)
    rtstruct = pydicom.dcmread(tmp_path / "rtstruct.dcm")
    assert (rtstruct.PatientName, rtstruct.StudyInstanceUID) == ("Müller^Jo", slices[0].StudyInstanceUID)
    assert [roi.ROIName[:10] for roi in rtstruct.StructureSetROISequence][1] == "Nodule 300"
    for image in slices:
        without_type_2(image)
    write(tmp_path, slices)
    assert not dciodvfy_errors(tmp_path / "rtstruct.dcm")


def test_plastimatch_reads_the_same_masks(tmp_path):
    plastimatch = tool("plastimatch")
    result = write(tmp_path, make_slices())
    options = {"input": "rtstruct.dcm", "referenced-ct": "ct", "output-labelmap": "labels.nrrd"}
    command = [plastimatch, "convert", *(f"--{name}={tmp_path / file}" for name, file in options.items())]
    subprocess.run(command, check=True, capture_output=True)
    assert np.array_equal(read_mask(sitk.ReadImage(tmp_path / "labels.nrrd"), result.scan) > 0, result.labels > 0)
