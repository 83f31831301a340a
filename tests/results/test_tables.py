import shutil
from pathlib import Path

from monai_lung.results.folder import ResultsFolder
from tests.results.study import POINTS
from tests.threshold_models import rows_of, write_points


def test_an_edited_table_is_kept_and_stops_nothing(study):
    study.segment()
    for number in (1, 2):
        (study.out / "nodules.csv").write_text(f"my notes {number}")
        assert not study.point(1 + number).failed
    assert list(study.rows()) == [1, 2, 3, 4]
    assert [(study.out / f"edited-{n}-nodules.csv").read_text() for n in (1, 2)] == ["my notes 1", "my notes 2"]
    assert study.told == [f"Your nodules.csv is kept as edited-{n}-nodules.csv." for n in (1, 2)]


def test_an_open_table_stops_nothing_and_is_replaced_once_it_is_closed(study, monkeypatch):
    study.segment()
    study.add_scan("b", 40), study.add_scan("c", 50)
    table = study.out / "nodules.csv"

    def as_on_windows(move):
        def guarded(path, target):
            if table in (path, target):
                raise PermissionError(13, "The process cannot access the file")
            return move(path, target)

        return guarded

    with monkeypatch.context() as patch:
        for name in ("replace", "rename"):
            patch.setattr(Path, name, as_on_windows(getattr(Path, name)))
        assert [outcome.status for outcome in study.segment()] == ["ok"] * 3
        assert len(study.told) == 1 and "new-1-nodules.csv" in study.told[0]
        table.write_text("saved while open")
        study.point(2)
    assert len(rows_of(study.out / "new-1-nodules.csv")) == 7
    study.segment()
    assert len(rows_of(table)) == 7 and not (study.out / "new-1-nodules.csv").exists()
    assert (study.out / "edited-1-nodules.csv").read_text() == "saved while open"


def test_the_records_read_grow_in_step_with_the_scans(study, monkeypatch):
    read, reads = ResultsFolder.read, []
    monkeypatch.setattr(ResultsFolder, "read", lambda *arguments: reads.append(1) or read(*arguments))
    monkeypatch.setattr("monai_lung.results.store.write_outputs", lambda *_: "")
    per_scan = []
    for count in (15, 60):
        for number in range(1, count):
            study.add_scan(str(number), number + 100)
        study.segment(sees=())
        per_scan.append(len(reads) / count)
        shutil.rmtree(study.out), reads.clear()
    assert per_scan[1] < 1.15 * per_scan[0]


def test_rows_for_no_scan_are_one_line(study):
    absent = {f"x{number}": POINTS[:2] for number in range(8)}
    study.segment(write_points(study.folder / "p.csv", a=POINTS[:1], **absent))
    [line] = study.told
    assert "16 of the 17 rows" in line and "'x0'" in line and "3 more" in line


def test_an_archive_is_listed_and_is_no_rival_for_a_point(study):
    (study.scans / "more.7z").write_bytes(b"PK")
    study.segment([POINTS[0]])
    assert study.statuses() == {"a": "ok", "more.7z": "failed"}
    (study.scans / "more.7z").unlink()
    study.segment()
    assert study.statuses() == {"a": "ok"}
