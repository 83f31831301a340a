"""Dealing patients to the folds of a cross-validation."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

FEWEST_PATIENTS = 5
CHOOSING_SHARE = 0.25

Splits = dict[str, list[str]]


@dataclass(frozen=True)
class Recipe:
    folds: int
    steps: int
    learning_rate: float
    seed: int


class NothingToTune(Exception):
    """The data set has too little for one of the networks."""


def deal_patients(unseen: Collection[str], seen: Collection[str], folds: int, seed: int) -> tuple[list[Splits], Splits]:
    """The folds' splits and the final run's: "training" tunes, "validation" chooses the weights, "test" is scored.

    Each unseen patient is scored once. Those whom the starting weights have `seen` only ever tune: they would flatter
    the untuned weights in the other two roles.
    """
    order = sorted(unseen)
    np.random.default_rng(seed).shuffle(order)

    def splits(scored: list[str], start: int) -> Splits:
        # Each fold starts at another place, so that no few patients choose for all of them.
        rest = [patient for patient in order[start:] + order[:start] if patient not in scored]
        choosing = max(round(CHOOSING_SHARE * len(rest)), 1)
        return {"training": rest[choosing:] + sorted(seen), "validation": rest[:choosing], "test": scored}

    folds = min(folds, len(order))
    return [splits(order[fold::folds], fold * len(order) // folds) for fold in range(folds)], splits([], 0)
