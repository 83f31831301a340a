import numpy as np
import pytest
from PIL import Image

from monai_lung.data.slices import SliceFormat
from monai_lung.errors import InputError
from monai_lung.workflows.prepare_pairs import prepare_pairs
from tests.prepared import items_in, volumes_of

FORM = SliceFormat((-1000, 400), 0.75)
ROWS, COLUMNS = np.indices((48, 64))
DISC = np.hypot(ROWS - 15, COLUMNS - 43) < 7
GREY = np.where(DISC, 204, 51).astype(np.uint8)
WHITE = DISC * np.uint8(255)


def save(path, pixels, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(path)


def run(root, form=FORM):
    return prepare_pairs(root / "images", root / "labels", root / "out", slices=form, whole_scans=True, workers=1)


@pytest.mark.parametrize(
    ("image", "mask", "mode", "suffix"),
    [
        (GREY, WHITE, None, "png"),
        (GREY, WHITE, None, "jpg"),
        (GREY, WHITE, "RGB", "JPEG"),
        (GREY, WHITE, "1", "png"),
        (GREY, WHITE // 255, "P", "png"),
        (GREY, np.dstack([GREY * 0 + 255, GREY * 0, GREY * 0, WHITE]), None, "png"),
        (GREY, np.where(DISC, 255, ROWS).astype(np.uint8), None, "png"),
        (np.dstack([GREY] * 3), WHITE, None, "png"),
        (GREY * np.uint16(257), WHITE, None, "png"),
    ],
)
def test_every_way_to_save_a_slice_gives_the_same(tmp_path, image, mask, mode, suffix):
    save(tmp_path / "images" / "a.png", image)
    save(tmp_path / "labels" / f"a.{suffix}", mask, mode)
    assert run(tmp_path).failures == []
    scan, masks = volumes_of(tmp_path / "out", items_in(tmp_path / "out")[0])
    assert np.array_equal(scan.hu[0], np.where(DISC, 120, -720))
    assert np.array_equal(masks["label"][0], DISC)
    assert np.allclose(scan.grid.spacing_mm[1:], 0.75)


@pytest.mark.parametrize(
    ("image", "mask", "cause"),
    [
        (GREY, WHITE[:40], "64 x 40 pixels"),
        (GREY, WHITE // 20, "not white on black"),
        (GREY, np.maximum(WHITE, WHITE[::-1, ::-1] // 3), "not white on black"),
        (np.dstack([GREY, GREY, WHITE]), WHITE, "in colour"),
        (np.zeros((1, 3000), np.uint8), WHITE, "limit"),
    ],
)
def test_slices_that_cannot_be_trusted_fail(tmp_path, image, mask, cause):
    save(tmp_path / "images" / "a.png", image)
    save(tmp_path / "labels" / "a.jpg", mask)
    assert cause in run(tmp_path).failures[0]


def test_sixteen_bits_that_hold_hu_plus_1024(tmp_path):
    hu = np.where(DISC, 120, -720)
    save(tmp_path / "images" / "a.png", (hu + 1024).astype(np.uint16))
    save(tmp_path / "labels" / "a.png", WHITE)
    assert "-1024 64511" in run(tmp_path, SliceFormat((-1024, 3071), 0.75)).failures[0]
    assert run(tmp_path, SliceFormat((-1024, 64511), 0.75)).failures == []
    assert np.array_equal(volumes_of(tmp_path / "out", items_in(tmp_path / "out")[0])[0].hu[0], hu)


def test_window_and_pixel_size_must_be_stated_and_plausible(tmp_path):
    save(tmp_path / "images" / "a.png", GREY)
    save(tmp_path / "labels" / "a.png", WHITE)
    with pytest.raises(InputError, match="--window-hu"):
        run(tmp_path, None)
    with pytest.raises(InputError, match="black"):
        SliceFormat((1500, -600), 0.75)
    with pytest.raises(InputError, match="lung window"):
        SliceFormat((-160, 240), 0.75)
    with pytest.raises(InputError, match="millimetres"):
        SliceFormat((-1000, 400), 512)


@pytest.mark.parametrize(
    ("names", "patients"),
    [(["p1/1", "p1/2", "p2/1"], 2), (["p1_01", "p1_02", "p2_01"], 2), (["slice1", "slice2", "slice3"], 1)],
)
def test_slices_are_grouped_by_patient(tmp_path, names, patients):
    for name in names:
        save(tmp_path / "images" / f"{name}.png", GREY)
        save(tmp_path / "labels" / f"{name}_mask.png", WHITE)
    run(tmp_path)
    items = items_in(tmp_path / "out")
    assert (len(items), len({item["patient"] for item in items})) == (3, patients)
