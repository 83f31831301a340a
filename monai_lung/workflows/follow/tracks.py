"""Linking one patient's findings from scan to scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from monai_lung.ct.lungs.given import GivenLungs
from monai_lung.ct.lungs.thinned import CoarseLungs
from monai_lung.ct.scan import Scan
from monai_lung.nodules.check import CheckSettings, check_candidates
from monai_lung.nodules.follow.matching import LEAST_REMAINS, ToOther, pairs_of, remains, voxels_mm
from monai_lung.nodules.follow.registration import LEAST_LIKENESS, Alignment, register
from monai_lung.nodules.nodule import FOUND, Candidate, Nodule
from monai_lung.nodules.pipeline import Pipeline
from monai_lung.nodules.provenance import slice_mm
from monai_lung.results.findings import Finding, Findings, run_of
from monai_lung.results.merging import add_points

LEAST_CHECK = 0.3
ALIKE_IN_DIAMETER = 1.3
FEWEST_SLICES = 1.5  # a nodule that spans fewer fades into the lung


@dataclass(eq=False)
class Study:
    """A scan and its findings, to which following may add."""

    id: str
    day: int | None
    scan: Scan
    findings: Findings
    lungs: CoarseLungs | None
    set_aside: list[Finding] = field(default_factory=list)  # what an earlier run added

    @property
    def nodules(self) -> list[Nodule]:
        return [each.nodule for each in self.findings if each.outline]


@dataclass(frozen=True, eq=False)
class Sighting:
    """A nodule, or its place in a scan without it. There, `doubt` says why it may be present all the same."""

    study: Study
    place_mm: Sequence[float]
    nodule: Nodule | None = None
    doubt: str = ""


Track = list[Sighting]  # one nodule in successive scans; only the first and the last can lack it


def was_looked_for(nodule: Nodule) -> bool:
    """Whatever a search found has a probability."""
    return nodule.origin == FOUND and nodule.probability is None


def tracks_of(studies: Sequence[Study], pipeline: Pipeline) -> list[Track]:
    """A nodule that is seen only at its place joins that scan's findings, where the user can review it."""
    steps = [(a, b, register(a.scan, b.scan, (a.lungs, b.lungs))) for a, b in pairwise(studies)]
    for study in studies:
        # They are looked for afresh, or they would outlive the findings that led to them.
        pointed_at = {each.same_as for each in study.findings}
        untouched = (each for each in study.findings if each.is_untouched and each.label not in pointed_at)
        study.set_aside = [each for each in untouched if was_looked_for(each.nodule)]
        for finding in study.set_aside:
            study.findings.drop(finding.label)
    links: dict[int, dict[int, int]] = {}
    ends: list[dict[int, Sighting]] = []
    for place, (earlier, later, alignment) in enumerate(steps):
        links[place] = pairs_of(earlier.nodules, later.nodules, alignment.to_later)
        ends.append(_look_again(earlier, later, links[place], alignment, True, pipeline))
    starts: dict[int, dict[int, Sighting]] = {}
    for place, (earlier, later, alignment) in reversed(list(enumerate(steps))):
        back = {after: before for before, after in links[place].items()}
        starts[place] = _look_again(later, earlier, back, alignment, False, pipeline)
        links[place] = {before: after for after, before in back.items()}
    tracks: list[Track] = []
    by_label: dict[int, Track] = {}
    for place, study in enumerate(studies):
        carried = {links[place - 1][label]: track for label, track in by_label.items() if label in links[place - 1]}
        by_label = {}
        for nodule in study.nodules:
            if (track := carried.get(nodule.label)) is None:
                tracks.append(track := [starts[place - 1][nodule.label]] if place else [])
            track.append(Sighting(study, nodule.centre_mm, nodule))
            if place < len(steps) and nodule.label not in links[place]:
                track.append(ends[place][nodule.label])
            by_label[nodule.label] = track
    return tracks


def _look_again(
    own: Study, other: Study, links: dict[int, int], alignment: Alignment, forwards: bool, pipeline: Pipeline
) -> dict[int, Sighting]:
    """Add to `links` those of the unlinked nodules that are at their places, and return the places of the rest."""
    to_other: ToOther = alignment.to_later if forwards else alignment.to_earlier
    absent = {}
    for nodule in (each for each in own.nodules if each.label not in links):
        place_mm = to_other(np.array(nodule.centre_mm))
        points_mm = voxels_mm(nodule, own.findings.outlines[nodule.label].mask, own.scan)
        places_mm = to_other(points_mm)
        doubt = next(_obstacles(nodule, places_mm, other, to_other), "")
        if not doubt and not alignment.likeness(nodule.centre_mm if forwards else place_mm) >= LEAST_LIKENESS:
            doubt = "The scans could not be aligned at this place"
        if not doubt:
            looks_alike = remains(points_mm, own.scan, places_mm, other.scan) >= LEAST_REMAINS
            drawn = _outline_at(places_mm[0], other, pipeline)
            if drawn and pairs_of([nodule], [drawn.nodule], to_other):
                sizes = sorted(each.diameter_mm or 0 for each in (nodule, drawn.nodule))
                is_same = looks_alike and sizes[1] < ALIKE_IN_DIAMETER * sizes[0]
                is_there = is_same or _passes_check(drawn.nodule, other.scan, pipeline)
                if is_there and (other.findings.confirmed_empty or other.findings.corrected_run):
                    doubt = "It is seen at its place in {scan}, but your review leaves it out"
                elif is_there and (label := _add(drawn, other)):
                    links[nodule.label] = label
                    continue
        if not doubt:
            if looks_alike:
                doubt = "Something as dense is at its place in {scan}, but gave no outline of its own"
            elif slice_mm(other.scan) > max(slice_mm(own.scan), (nodule.diameter_mm or 0) / FEWEST_SLICES):
                doubt = "The thicker slices of {scan} may hide it"
        absent[nodule.label] = Sighting(other, place_mm.tolist(), doubt=doubt)
    return absent


def _obstacles(nodule: Nodule, places_mm: np.ndarray, other: Study, to_other: ToOther) -> Iterator[str]:
    if not all(map(other.scan.grid.contains, places_mm[: len(places_mm) // 2 + 1])):
        yield "Its place is outside {scan}"
    if pairs_of([nodule], [each.nodule for each in other.findings if each.is_rejected], to_other):
        yield "You rejected it in {scan}"
    for label, outline in other.findings.outlines.items():
        if outline.holds(other.scan.voxel_at(places_mm[0])):
            yield f"It is part of label {label} in {{scan}}"


def _outline_at(point_mm: np.ndarray, study: Study, pipeline: Pipeline) -> Finding | None:
    drawn, point = Findings(), tuple(point_mm.tolist())
    result = pipeline(study.scan, [point], GivenLungs(np.empty(0), study.lungs))  # nothing is searched
    add_points(drawn, [(point, None)], result, run_of({role: pipeline.models[role] for role in result.models}))
    return replace(drawn[1].with_nodule(origin=FOUND), point_mm=None) if drawn[1].outline else None


def _passes_check(nodule: Nodule, scan: Scan, pipeline: Pipeline) -> bool:
    """The outliner also draws a vessel that it is pointed at, but the check knows vessels."""
    if not (check := pipeline.models.get("check")):
        return False
    settings = CheckSettings(**check.settings | {"threshold": LEAST_CHECK**0.5})
    return bool(check_candidates(scan, [Candidate(nodule.centre_mm, 1.0)], check.predict, settings))


def _add(drawn: Finding, study: Study) -> int | None:
    """Its label, which is the one that it had before. None if another finding is in the way."""
    findings, region = study.findings, drawn.region
    assert region
    if any(region.overlap(each.region) for each in findings if each.region):
        return None
    before = (each.label for each in study.set_aside if each.region and each.region.is_same_place(region))
    label = next((label for label in before if label not in findings.by_label), findings.free_label())
    findings.retired_labels.discard(label)
    findings.put(drawn.with_nodule(label=label))
    return label
