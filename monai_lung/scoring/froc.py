"""Scoring found nodules by LUNA16's rules (Setio et al. 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

CPM_RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)


@dataclass(frozen=True, eq=False)
class Ball:
    centre_mm: np.ndarray
    diameter_mm: float
    facts: dict[str, Any] = field(default_factory=dict)

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points_mm - self.centre_mm, axis=1) < self.diameter_mm / 2


@dataclass(frozen=True, eq=False)
class Scored:
    """One image: each nodule's best probability, 0 if it was missed, and the false positives' probabilities."""

    patient: str
    nodules: Sequence[Ball]
    hits: np.ndarray
    false_positives: np.ndarray


def score_image(patient: str, candidates: np.ndarray, nodules: Sequence[Ball], ignored: Sequence[Ball]) -> Scored:
    """`candidates` has rows of x, y, z and probability.

    A hit lies within the nodule's radius. Further hits on it, and hits on ignored findings, count neither way.
    """
    points_mm, probabilities = candidates[:, :3], candidates[:, 3]
    hits = np.array([probabilities[nodule.holds(points_mm)].max(initial=0) for nodule in nodules])
    false = np.ones(len(candidates), bool)
    for ball in (*nodules, *ignored):
        false &= ~ball.holds(points_mm)
    return Scored(patient, nodules, hits, probabilities[false])


def froc(images: Sequence[Scored], counts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Falling thresholds, and at each the false positives per image and the sensitivity.

    `counts`, shaped (resamples, images), says how often each image is counted, and gives one curve per resample.
    """
    thresholds = np.unique(np.concatenate([[np.inf], *(np.append(each.hits, each.false_positives) for each in images)]))
    thresholds = thresholds[thresholds > 0][::-1]
    counts = np.ones(len(images)) if counts is None else counts
    found, false = (
        np.array([(getattr(image, kind)[:, None] >= thresholds).sum(axis=0) for image in images])
        for kind in ("hits", "false_positives")
    )
    nodules = np.maximum(counts @ [len(image.hits) for image in images], 1)
    return thresholds, counts @ false / counts.sum(axis=-1)[..., None], counts @ found / np.asarray(nodules)[..., None]


def cpm(images: Sequence[Scored], counts: np.ndarray | None = None) -> np.ndarray:
    """The mean sensitivity at 1/8 to 8 false positives per image."""
    _, rates, sensitivities = froc(images, counts)
    return np.mean([(sensitivities * (rates <= rate)).max(axis=-1) for rate in CPM_RATES], axis=0)


def average_precision(images: Sequence[Scored]) -> float:
    _, rates, sensitivities = froc(images)
    found = sensitivities * sum(len(image.hits) for image in images)
    return float((np.diff(sensitivities) * (found / np.maximum(found + rates * len(images), 1))[1:]).sum())
