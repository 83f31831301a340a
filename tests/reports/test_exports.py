import io

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image

import monai_lung
from monai_lung.ct.writing import write_volume
from monai_lung.workflows.measure import measure
from monai_lung.workflows.segment import segment_scans
from tests.dicom_series import stored_as
from tests.threshold_models import AIR_MM, BALL_MM, OTHER_BALL_MM, crop_labels, crop_scan, outliner

POINTS = [BALL_MM, AIR_MM, OTHER_BALL_MM]


def test_the_table_and_the_image_are_those_of_the_command(tmp_path):
    scan, path = crop_scan(), tmp_path / "ct.nrrd"
    write_volume(path, *stored_as(scan.hu, scan.grid, (1, 2, 0), (0, 2)))
    result = monai_lung.segment(path, POINTS, bundle=outliner())
    segment_scans([path], tmp_path, POINTS, bundle=outliner())
    pd.testing.assert_frame_equal(result.to_dataframe(), pd.read_csv(tmp_path / "nodules.csv"))
    ct, image = sitk.ReadImage(path), result.to_simpleitk()
    assert sitk.Hash(result.to_simpleitk(result.scan.hu) - ct) == sitk.Hash(ct * 0)  # ITK refuses another grid
    assert [image[ct.TransformPhysicalPointToIndex(point)] for point in POINTS] == [1, 0, 3]


def test_the_picture_outlines_each_nodule_and_marks_an_empty_point():
    result = monai_lung.segment(crop_scan(), POINTS, bundle=outliner())
    ball, air, _ = result.to_figure().axes
    dense, outline = np.argwhere(ball.images[0].get_array() > 0), ball.collections[0].get_paths()[0]
    assert outline.contains_points(dense[:, ::-1]).sum() == pytest.approx(np.pi * 6**2 / (0.9 * 0.8), rel=0.1)
    assert air.get_title().startswith("2: nothing") and air.lines
    assert Image.open(io.BytesIO(result._repr_png_())).format == "PNG"


def test_a_result_without_nodules():
    result = measure(crop_scan(), 0 * crop_labels())
    assert result.to_dataframe().volume_mm3.empty and result.to_figure().get_suptitle() == "No nodules"
    result.notes.append("It may hide a mass.")
    assert result.to_figure().get_supxlabel() == "It may hide a mass."
