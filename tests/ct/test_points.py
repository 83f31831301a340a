import json

import pytest

from monai_lung.ct.points import points_for
from monai_lung.ct.tables import read_table
from monai_lung.errors import InputError
from monai_lung.nodules.nodule import Nodule
from monai_lung.reports.nodule_table import NODULE_COLUMNS, nodule_row
from monai_lung.reports.table import write_table

HEADER = "seriesuid,coordX,coordY,coordZ\n"
CLEAN = HEADER + "a,1.5,-2.25,-1030\nb,4,5,6\na,7.125,8,9\n"
POINTS = {"a": [(1.5, -2.25, -1030), (7.125, 8, 9)], "b": [(4, 5, 6)]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def write(content, name="points.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "decimal commas": GERMAN,
    "quoted decimal commas": HEADER + 'a,"1,5","-2,25",-1030\nb,4,5,6\na,"7,125",8,9',
    "tabs": CLEAN.replace(",", "\t"),
    "upper case and spaces": CLEAN.replace(HEADER, HEADER.upper()).replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": 'Nodules, "first" reading; 2024\n\n' + CLEAN,
    "two files joined": CLEAN.replace("b,", "\ufeff" + HEADER + "b,"),
    "LUNA25's names": CLEAN.replace(HEADER, "SeriesInstanceUID,CoordX,CoordY,CoordZ\n"),
    "plain names": CLEAN.replace(HEADER, "Series UID,X (mm),y,coord_z\n"),
    "our names beside others": CLEAN.replace(HEADER, HEADER.strip() + ",SeriesInstanceUID,x,y,z\n"),
    "minus signs": CLEAN.replace("-", "−"),
    "thousands": GERMAN.replace("-1030", "-1.030,00"),
    "more columns, reordered": 'note,coordZ,coordY,coordX,seriesuid\n"x,\ny",-1030,-2.25,1.5,a\n,6,5,4,b\n,9,8,7.125,a',
}


@pytest.mark.parametrize("form", SAVED)
def test_spreadsheet_forms_give_the_same_points(table, form):
    assert points_for(table(SAVED[form]), list(POINTS)) == POINTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column seriesuid"),
        ("seriesuid,coordX,coordY\na,1,2", "no column coordZ"),
        ("seriesuid,coordX,coordY,coordZ,COORDX\n", "two columns named coordX"),
        (HEADER + "a,1,5,2,5,3,5", "line 2 has more cells"),
        (HEADER + "\na,1,2", "line 3: coordZ must be a number, but is empty"),
        (HEADER + "a,nan,2,3", "coordX must be a number"),
        (HEADER + "a,1e999,2,3", "coordX must be a number"),
        (HEADER + ",1,2,3", "seriesuid is empty"),
        (HEADER + 'a,1.5,2,"-1,030"', "decimals or thousands"),
        (GERMAN.replace("-1030", "-1.030"), "decimals or thousands"),
        (HEADER + '"a,1,2,3\nb,1,2,3', "quotation mark"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ((HEADER + "é,1,2,3").encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_unusable_tables_name_the_cause(table, content, message):
    with pytest.raises(InputError, match=f"points.csv.*{message}"):
        points_for(table(content), list(POINTS))


def test_a_missing_or_oversized_table(table, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="cannot be read"):
        points_for(tmp_path / "absent.csv", list(POINTS))
    monkeypatch.setattr("monai_lung.ct.tables.MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        points_for(table(CLEAN), list(POINTS))


def test_rows_for_other_scans_are_ignored(table):
    assert points_for(table(CLEAN + "c,?,?,?"), ["b", "z"]) == {"b": POINTS["b"]}
    with pytest.raises(InputError, match=r"no point for any of the scans.*'a'.*here z"):
        points_for(table(CLEAN), ["z"])


def test_a_scan_may_be_named_by_its_file(table):
    assert points_for(table(HEADER + "Cafe\u0301\xa02.nii.gz,1,2,3"), ["café 2"]) == {"café 2": [(1, 2, 3)]}


def test_cells_stay_text(table):
    assert read_table(table("Scan,Patient\n007,1.10"), ["scan"]) == [{"scan": "007", "patient": "1.10"}]


def test_our_own_table_is_a_points_file(tmp_path):
    write_table(tmp_path / "nodules.csv", NODULE_COLUMNS, [nodule_row("-007", Nodule(1, (1.5, -2.0, 3.0)))])
    assert points_for(tmp_path / "nodules.csv", ["-007"]) == {"-007": [(1.5, -2, 3)]}


def mrk_json(**changes):
    points = [{"position": [1.5, -2, 3]}, {"position": "", "positionStatus": "undefined"}]
    return json.dumps({"markups": [{"type": "Fiducial", "controlPoints": points, **changes}]}), "F.mrk.json"


def fcsv(system, row='1,1.5,-2,3,0,0,0,1,1,1,0,"F, 1",,,2,0'):
    head = f"# Markups fiducial file version = 5.6\n# CoordinateSystem = {system}\n# columns = id,x,y,z,ow\n"
    return f"{head}{row}\n2,0,0,0,0,0,0,1,1,1,0,F-2,,,0,0\n", "F.fcsv"


@pytest.mark.parametrize(
    ("file", "sign"),
    [
        (mrk_json(coordinateSystem="LPS", coordinateUnits=["mm", "UCUM", "millimeter"]), 1),
        (mrk_json(coordinateSystem="RAS"), -1),
        (fcsv("LPS"), 1),
        (fcsv("RAS"), -1),
        (fcsv(1), 1),
        (fcsv(0, "vtkMRMLMarkupsFiducialNode_0,1.5,-2,3,0,0,0,1,1,1,0,F-1,,"), -1),
    ],
)
def test_slicers_points_come_in_lps(table, file, sign):
    assert points_for(table(*file), ["a"]) == {"a": [(sign * 1.5, sign * -2, 3)]}
    with pytest.raises(InputError, match="which of the 2 scans"):
        points_for(table(*file), ["a", "b"])


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (mrk_json(type="Line"), "type Line"),
        (mrk_json(coordinateUnits="um"), "in um"),
        (mrk_json(controlPoints=[]), "no point"),
        (mrk_json(controlPoints=[{"position": [1, 2]}]), "damaged"),
        (("[]", "points.json"), "no point list"),
        (fcsv(2), "LPS or RAS"),
        (fcsv("LPS", "1,1.5,-2"), "line 4: z must be a number"),
    ],
)
def test_markups_that_give_no_sure_points(table, file, message):
    with pytest.raises(InputError, match=message):
        points_for(table(*file), ["a"])
