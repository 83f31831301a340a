"""Random commands, accidents and kills, against a plain model of what must survive them."""

import hashlib
import random
import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from monai_lung.results import Results
from monai_lung.results.regions import Region
from tests.results.study import GRID, POINTS, cube, scan_of
from tests.stored import unpack

STEPS = 30
VOXELS = {hu: hashlib.sha256(scan_of(hu).hu.tobytes()).hexdigest() for hu in (30, 40)}


class Killed(BaseException):
    pass


@contextmanager
def killed_at(change):
    """From that change to the disk on, none happens: no clean-up runs after a real kill either."""
    left = [change]

    def guarded(function):
        def call(*arguments, **options):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(Path, name, guarded(getattr(Path, name)))
        yield


class User:
    """Knows each scan by the HU of its cubes, and remembers by label what it gave or decided there."""

    def __init__(self, study, rng):
        self.study, self.rng = study, rng
        self.names = {30: "a", 40: "b"}
        self.mine = {30: {}, 40: {}}  # label -> (decision, the outline's key or None if networks may redraw it)
        self.places = {30: {}, 40: {}}  # label -> its cube and origin
        study.add_scan("b", 40)
        study.segment()
        self.check_records()

    def step(self):
        """Each command may be killed, and is then given again."""
        rng, hu = self.rng, self.rng.choice([30, 40])
        deeds = [self.search, self.point, self.decide, self.decide, self.correct, self.remove, self.rename, self.delete]
        command, label, expected = rng.choice(deeds)(hu) or (lambda: None, None, None)
        done_once = self.mine[hu].pop(label, None)
        if rng.random() < 0.5:
            with killed_at(rng.randrange(45)):
                command()
            self.check_records()
            assert not done_once or not expected or label in self.stored()[hu].by_label
        command()
        if expected:
            self.mine[hu][label] = expected
        self.check_records()
        self.study.results.write_outputs()
        self.check_outputs()

    def search(self, hu):
        sees, reach = tuple(self.rng.sample(range(4), self.rng.randrange(5))), self.rng.randint(1, 3)
        return lambda: self.succeed(*self.study.segment(sees=sees, reach=reach)), None, None

    def point(self, hu):
        place, reach = self.rng.randrange(4), self.rng.randint(1, 3)

        def command():
            self.succeed(self.study.point(place, name=self.names[hu], reach=reach))
            [finding] = [each for each in self.stored()[hu] if each.point_mm == POINTS[place]]
            for label in filter(None, (finding.label, finding.same_as)):
                self.mine[hu].setdefault(label, ("none", None))

        return command, None, None

    def decide(self, hu):
        if finding := self.any_outlined(hu):
            verb, write = self.rng.choice(["accept", "reject"]), self.rng.random() < 0.5
            corrected = verb == "accept" and finding.nodule.decision == "corrected"
            expected = ("corrected" if corrected else f"{verb}ed", finding.region.key)
            options = {"scan_id": self.names[hu], "write_outputs": write}
            return lambda: self.study.decide(verb, finding.label, **options), finding.label, expected

    def correct(self, hu):
        if not (finding := self.any_outlined(hu)):
            return None
        study, name, label = self.study, self.names[hu], finding.label
        drawn = cube(self.places[hu][label][0], 3) & ~cube(self.places[hu][label][0], 0)
        drawn[tuple(self.rng.choice(np.argwhere(drawn & ~cube(self.places[hu][label][0])).tolist()))] = False
        if Region.of(drawn).key == finding.region.key:
            return None
        labels = np.where(drawn, label, study.mask(name) * (study.mask(name) != label))
        way = self.rng.choice(["python", "elsewhere", "in place", "in place, unmeasured"])
        path = (
            study.draw(study.folder / "mine.nii" if way == "elsewhere" else study.mask_path(name), labels)
            if way != "python"
            else None
        )

        def command():
            if way == "python":
                study.decide("correct", label, drawn, scan_of(hu), scan_id=name)
            elif way == "in place, unmeasured" or not path.exists():
                self.search(hu)[0]()
            else:
                study.measure(path=path, name=name)

        return command, label, ("corrected", Region.of(drawn).key)

    def remove(self, hu):
        findings = self.stored()[hu]
        if labels := [each.label for each in findings if each.nodule.origin == "point"]:
            label = self.rng.choice(labels)
            if self.mine[hu].get(findings[label].same_as) == ("none", None):
                del self.mine[hu][findings[label].same_as]
            for further_point in (each.label for each in findings if each.same_as == label):
                self.mine[hu].pop(further_point, None)

            def command():
                if label in self.stored()[hu].by_label:
                    self.study.decide("remove", label, scan_id=self.names[hu])
                assert label not in self.stored()[hu].by_label

            return command, label, None

    def rename(self, hu):
        scans = self.study.scans
        for each, name in self.names.items():
            (scans / f"{name}.nii").rename(scans / str(each))
        self.names = dict(zip(self.names, self.rng.sample(["a", "b", "c", "ab"], 2), strict=True))
        for each, name in self.names.items():
            (scans / str(each)).rename(scans / f"{name}.nii")
        return self.search(hu)

    def delete(self, hu):
        paths = [*self.study.out.glob("*.csv"), *(self.study.out / self.names[hu]).iterdir()]
        self.rng.choice(sorted(path for path in paths if path.is_file() and path.name != "record.json")).unlink()
        return self.search(hu)

    def succeed(self, *outcomes):
        assert [outcome.message for outcome in outcomes if outcome.failed] == []

    def any_outlined(self, hu):
        outlined = [each for each in self.stored()[hu] if each.outline]
        return self.rng.choice(outlined) if outlined else None

    def stored(self):
        """By HU, whatever the ids are just now."""
        results = self.study.results
        stores = {scan_id: results._store(scan_id) for scan_id in results.scan_ids()}
        by_content = {store.record["voxels_sha256"]: store.findings for store in stores.values()}
        assert len(stores) == len(by_content) == 2
        return {hu: by_content[VOXELS[hu]] for hu in self.names}

    def check_records(self):
        for hu, findings in self.stored().items():
            for label, (decision, key) in self.mine[hu].items():
                assert findings[label].nodule.decision == decision and key in (
                    None,
                    findings[label].region and findings[label].region.key,
                )
            for each in findings:
                place = int(np.argmin([abs(point[0] - each.nodule.centre_mm[0]) for point in POINTS]))
                is_new = each.label not in self.places[hu]
                assert self.places[hu].setdefault(each.label, (place, each.nodule.origin)) == (
                    place,
                    each.nodule.origin,
                )
                rejected = {self.places[hu][label][0] for label, mine in self.mine[hu].items() if mine[0] == "rejected"}
                assert not (is_new and each.nodule.origin == "found" and place in rejected)

    def check_outputs(self):
        assert self.study.statuses() == dict.fromkeys(self.names.values(), "ok")
        for hu, findings in self.stored().items():
            mask, rows = self.study.mask(self.names[hu]), self.study.rows(self.names[hu])
            assert {label: row["decision"] for label, row in rows.items()} == {
                each.label: each.nodule.decision for each in findings.shown
            }
            assert {label: Region.of(mask == label).key for label in np.unique(mask)[1:]} == {
                label: outline.key for label, outline in findings.outlines.items()
            }
            for label, row in rows.items():
                assert float(row["volume_mm3"] or 0) == pytest.approx(np.sum(mask == label) * GRID.voxel_mm3, abs=0.01)


def test_a_swap_of_names_with_an_edited_mask_is_finished_after_a_kill_at_any_moment(study, monkeypatch):
    monkeypatch.setattr("monai_lung.results.outputs.write_report", lambda path, *_: path.write_text("slow to draw"))
    study.add_scan("b", 40)
    study.segment()
    study.draw(study.mask_path(), 2 * cube(1, 1))
    study.add_scan("a", 40), study.add_scan("b", 30)
    start = study.out
    for change in count(step=2):  # a file's rename is followed by the removal of its temporary name
        study.out, finished = shutil.copytree(start, study.folder / str(change)), None
        with killed_at(change):
            finished = study.segment(sees=(0, 1, 2))
        study.segment(sees=(0, 1, 2))
        assert study.statuses() == {"a": "ok", "b": "ok"}
        assert np.array_equal(study.mask("b"), 2 * cube(1, 1) + 3 * cube(2)) and len(study.rows("a")) == 3
        if finished:
            break


@pytest.mark.parametrize("scan_id", ["chest", "untouched"])
def test_a_kill_at_any_moment_of_a_migration_loses_no_outline(tmp_path, scan_id):
    start = unpack(tmp_path, "results") / "results"
    before = [each.region.key for each in Results(start).findings(scan_id)]
    for change in count():
        results = Results(shutil.copytree(start, tmp_path / str(change)))
        with killed_at(change), results.edit(scan_id, write_outputs=False) as findings:
            findings.reject(2)
        assert [each.region.key for each in results.findings(scan_id)] == before
        if results.findings(scan_id)[2].is_rejected:
            break


@pytest.mark.parametrize("seed", range(4))
def test_what_a_user_gave_or_decided_survives(study, monkeypatch, seed):
    monkeypatch.setattr("monai_lung.results.outputs.write_report", lambda path, *_: path.write_text("slow to draw"))
    user = User(study, random.Random(seed))
    for _ in range(STEPS):
        user.step()
