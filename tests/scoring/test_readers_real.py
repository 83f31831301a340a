import json

import numpy as np
import pytest
import SimpleITK as sitk

from monai_lung.scoring.overlap import reader_scores


@pytest.mark.real_data
def test_a_left_out_radiologist_scores_as_across_all_of_lidc(real_data):
    folder = real_data / "nodules"
    datalist = json.loads((folder / "datalist.json").read_text())
    scores = []
    for item in (item for split in ("training", "validation", "test") for item in datalist[split]):
        if item["readers"] == 4:
            bits = sitk.GetArrayFromImage(sitk.ReadImage(folder / item["reader_bits"]))
            readers = np.stack([bits[bits > 0] >> reader & 1 == 1 for reader in range(4)])
            scores.append(reader_scores(readers[0], readers)["left_out_reader_dice"])
    assert np.mean(scores) == pytest.approx(0.808, abs=0.005)  # measured on all 897; these are a sample
