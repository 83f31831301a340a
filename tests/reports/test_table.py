import csv

import pytest

from monai_lung.reports.table import write_table


def cells(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_cells_come_back_as_written(tmp_path):
    rows = [{"id": 'é, "肺"\nb', "x": -1.5, "other": 1}, {"id": None}, {"id": "a", "x": "-2.50"}]
    write_table(tmp_path / "t.csv", ["id", "x"], rows)
    assert cells(tmp_path / "t.csv") == [["id", "x"], ['é, "肺"\nb', "-1.5"], ["", ""], ["a", "-2.50"]]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "-1+1", "@SUM(A1)", "\t=1"])
def test_text_never_becomes_a_formula(tmp_path, text):
    write_table(tmp_path / "t.csv", ["id"], [{"id": text}])
    assert cells(tmp_path / "t.csv")[1] == [f"'{text}"]


def test_a_failed_write_keeps_the_old_table(tmp_path):
    def rows():
        yield {"id": "new"}
        raise RuntimeError

    write_table(tmp_path / "t.csv", ["id"], [{"id": "old"}])
    with pytest.raises(RuntimeError):
        write_table(tmp_path / "t.csv", ["id"], rows())
    assert cells(tmp_path / "t.csv") == [["id"], ["old"]]
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
