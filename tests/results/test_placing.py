"""Scans that are renamed, moved, copied or changed between runs."""

import shutil

import numpy as np
import pytest

from monai_lung.workflows.segment import segment_scans
from tests.dicom_series import write_series
from tests.results.study import GRID, cube, scan_of
from tests.threshold_models import rows_of

MINE = {1: "found accepted", 2: "found none"}


@pytest.fixture
def a(study):
    study.segment()
    study.decide("accept", 1)
    return study.scans / "a.nii"


@pytest.mark.parametrize("folder_too", [False, True])
def test_a_renamed_scan_is_counted_once_under_its_new_name(study, a, folder_too):
    (study.out / "a/notes.txt").write_text("mine")
    a.rename(a.with_stem("b"))
    if folder_too:
        (study.out / "a").rename(study.out / "b")
    study.segment()
    assert study.statuses() == {"b": "ok"} and study.history("b") == MINE
    assert (study.out / "b/notes.txt").exists() and not (study.out / "a").exists()
    assert "Lung nodules: b<" in (study.out / "b/report.html").read_text(encoding="utf-8")


def test_measure_follows_a_renamed_scan_with_a_mask_in_its_old_folder(study, a):
    a.rename(a.with_stem("b"))
    study.measure(2 * cube(1), study.mask_path("a"), "b")
    assert study.statuses() == {"b": "ok"} and list(study.rows("b")) == [2]


def test_a_moved_series_is_followed(study):
    write_series(study.folder / "first", scan_of().hu, GRID)
    uid = study.segment(paths=[study.folder / "first"])[0].source.id
    moved = (study.folder / "first").rename(study.folder / "second")
    assert study.segment(paths=[moved])[0].unchanged
    assert study.results.scan(uid).info.path == moved.resolve()


@pytest.mark.parametrize("shares", [[(0, 1)], [(0, 2), (1, 2)], [(1, 2), (0, 2)]])
def test_two_scans_that_swap_names_swap_results(study, a, shares):
    b = study.add_scan("b", 40)
    study.segment()
    study.decide("reject", 1, scan_id="b")
    a.rename(study.folder / "c"), b.rename(a), (study.folder / "c").rename(b)
    for share in shares:
        segment_scans([study.scans], study.out, share=share)
    assert study.statuses() == {"a": "ok", "b": "ok"}
    assert (study.history("a"), study.history("b")) == ({2: "found none"}, MINE)


@pytest.mark.parametrize(("copy", "copy_id"), [("scans/0.nii", "0"), ("more/a.nii", "more_a")])
def test_two_copies_that_are_both_present_are_two_scans(study, a, copy, copy_id):
    (study.folder / "more").mkdir()
    shutil.copy(a, study.folder / copy)
    for _ in range(2):
        study.segment(paths=[study.folder / copy])
        assert study.statuses() == {"a": "ok", copy_id: "ok"}
        assert study.history() == MINE != study.history(copy_id)


def test_a_copy_of_the_whole_study_goes_on_from_where_it_was(study, a):
    study.scans, study.out = (
        shutil.copytree(each, study.folder / "copy" / each.name) for each in (study.scans, study.out)
    )
    assert study.segment()[0].unchanged
    assert study.history() == MINE and "copy" in rows_of(study.out / "scans.csv")[0]["path"]


def test_other_voxels_never_get_a_users_findings_nor_end_them(study, a):
    before = a.read_bytes()
    study.add_scan("a", 40)
    [outcome] = study.segment()
    assert outcome.failed and "has changed" in outcome.message
    assert study.rows() == {} and study.statuses() == {"a": "failed"} and not study.mask_path().exists()
    a.write_bytes(before)
    study.segment()
    assert study.history() == MINE and study.statuses() == {"a": "ok"}


def test_another_header_over_the_same_voxels_changes_nothing(study, a):
    content = bytearray(a.read_bytes())
    content[148:152] = b"anon"  # NIfTI's description
    a.write_bytes(content)
    study.segment()
    assert study.history() == MINE


def test_results_wait_for_a_scan_whose_name_another_has_taken(study, a):
    b = study.add_scan("b", 40)
    study.segment()
    away = a.rename(study.folder / "c.nii")
    b.rename(a)
    study.segment()
    assert sorted(study.statuses().values()) == ["failed", "ok"] and study.history()[1] == "found none"
    study.segment(paths=[away])
    assert study.statuses() == {"a": "ok", "c": "ok"} and study.history("c") == MINE
    assert np.array_equal(study.mask("c"), cube(0) + 2 * cube(1))
