import pydicom
import pytest

from monai_lung.cli import main
from monai_lung.errors import InputError
from monai_lung.workflows.decisions import apply_decisions
from tests.dicom_series import write_series
from tests.results.study import GRID, POINTS, scan_of
from tests.threshold_models import rows_of

HEADER = "seriesuid,label,decision,coordX,coordY,coordZ"


def add(point, scan_id="a"):
    return f"{scan_id},,add,{','.join(map(str, point))}"


def table(study, *rows, header=HEADER):
    (path := study.folder / "decisions.csv").write_text("\n".join([header, *rows]))
    return path


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def reviews(study):
    return {row["seriesuid"]: row["review"] for row in rows_of(study.out / "scans.csv")}


def test_every_output_follows_and_the_same_file_again_changes_nothing(study, capsys):
    assert reviews(study) == {"a": "none", "b": "none"} and "Not reviewed." in (study.out / "a/report.html").read_text()
    rows = add(POINTS[2]), "a,1,accept,,,", "a,2,reject,,,", add(POINTS[0], "b"), add(GRID.to_mm((0, 0, 0)), "b")
    command = ["review", str(study.out), "--decisions", str(table(study, *rows))]
    assert main(command) == 0
    assert study.history() == {1: "found accepted", 3: "point accepted"} and set(study.mask().flat) == {0, 1, 3}
    assert study.history("b") == {1: "found accepted", 2: "found none", 3: "point none"}
    assert reviews(study) == {"a": "done", "b": "partly"}
    for name in ("a/report.html", "index.html"):
        assert "Reviewed: 2 accepted, 1 rejected." in (study.out / name).read_text()
    said = capsys.readouterr().out
    assert "line 5: the point lies in finding 1" in said and "line 6: nothing at this point" in said

    before = everything_in(study.out)
    assert main(command) == 0 and everything_in(study.out) == before
    study.segment(sees=(0, 1, 2), reach=1)
    assert study.history() == {1: "found accepted", 3: "point accepted"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c,1,accept,,,", "no scan 'c'"),
        ("../out/a,1,accept,,,", "no scan"),
        ("b,9,reject,,,", "no finding 9"),
        ("b,1.5,reject,,,", "whole number"),
        ("b,,reject,1,2,3", "takes a finding's label"),
        ("b,1,maybe,,,", "not 'maybe'"),
        ("b,,add,1,2,", "add takes coordX"),
        ("b,,add,1,2,x", "must be a number"),
        ("b,,add,1,2,3", "is outside"),
        ("a,1,accept,,,", "line 2 would reject it"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_applied(study, row, cause):
    before = everything_in(study.out)
    with pytest.raises(InputError, match=f"No decision was applied.\n.*line 4: .*{cause}"):
        apply_decisions(study.out, table(study, "a,1,reject,,,", add(POINTS[2]), row))
    assert everything_in(study.out) == before


def test_a_changed_input_stops_all_decisions(study):
    study.add_scan("b", 50)
    with pytest.raises(InputError, match=r"line 3: .*b\.nii is missing or has changed"):
        apply_decisions(study.out, table(study, "a,1,reject", "b,1,reject"))
    assert not study.results.findings("a")[1].is_rejected


def test_the_dicom_files_say_what_was_decided_and_a_series_goes_by_its_folders_name(study):
    write_series(study.folder / "Patient 7", scan_of().hu, GRID)
    [outcome] = study.segment(paths=[study.folder / "Patient 7"], sees=(0, 1, 2))
    apply_decisions(study.out, table(study, "patient 7,1,reject", "patient 7,2,accept"))
    seg, rtstruct = (pydicom.dcmread(study.out / outcome.source.id / name) for name in ("seg.dcm", "rtstruct.dcm"))
    assert [each.SegmentLabel for each in seg.SegmentSequence] == ["Nodule 2 (accepted)", "Nodule 3"]
    assert [each.ROIName for each in rtstruct.StructureSetROISequence] == ["Nodule 2 (accepted)", "Nodule 3"]


def test_a_table_as_people_save_it(study):
    rows = "A.nii; Rejected ;1,0", "a;none;2", "b;;1", "b;ACCEPT;2"
    path = table(study, *rows, header="SeriesUID;Decision;Label")
    assert apply_decisions(study.out, path, notify=study.told.append) == 2
    assert study.history() == {2: "found none"} and study.history("b") == {1: "found none", 2: "found accepted"}
    assert study.told == ["2 of the 4 rows hold no decision, and change nothing."]
