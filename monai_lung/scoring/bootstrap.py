"""Confidence intervals that respect patients: one patient's nodules are not independent."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

RESAMPLES = 2000


def estimate(patients: Sequence[Hashable], statistic: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
    """A statistic with its 95% percentile interval. `patients` has one entry per observation.

    `statistic` turns how often each observation is counted, shaped (resamples, observations), into one value for each
    resample. A single patient gives no interval.
    """
    places = {patient: place for place, patient in enumerate(dict.fromkeys(patients))}
    draws = np.random.default_rng(0).multinomial(len(places), np.full(len(places), 1 / len(places)), RESAMPLES)
    low, high = np.percentile(statistic(draws[:, [places[patient] for patient in patients]]), (2.5, 97.5))
    return {
        "value": float(statistic(np.ones((1, len(patients))))[0]),
        "interval": [float(low), float(high)] if len(places) > 1 else None,
        "count": len(patients),
        "patients": len(places),
    }
