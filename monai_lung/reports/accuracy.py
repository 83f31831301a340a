"""The figures that are recorded with a model's weights, as a few sentences for a report's reader."""

from collections.abc import Mapping, Sequence
from typing import Any

# By how a recorded figure's name begins. Each has the format of its numbers.
SENTENCES = {
    "Share of nodules found in crops": ("In small pieces of lung it found {} of the nodules", ".0%"),
    "Share of nodules found in whole scans": ("In whole scans it found {} of the nodules", ".0%"),
    "False positives per whole scan": ("In each scan it marked {} things that were no nodule", ".1f"),
    "3D Dice against the labels": ("Its outlines overlapped the reference outlines by a Dice of {}", ".2f"),
    "3D Dice against single readers": ("With one radiologist’s outline, its Dice was {}", ".2f"),
    "3D Dice between two readers": ("Two radiologists agreed with each other by a Dice of {}", ".2f"),
    "Linear kappa of the type": ("Its types agreed with the radiologists’ by a kappa of {}, where 0 is chance", ".2f"),
}


def accuracy_sentences(figures: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each measure is told once, from its first figure, and a sample is named where it changes."""
    sentences, last_sample = [], None
    for name, (words, form) in SENTENCES.items():
        if figure := next((each for each in figures if each["name"].startswith(name)), None):
            value = format(figure["value"], form)
            if interval := figure.get("interval"):
                value += f" ({interval[0]:{form}} to {interval[1]:{form}})"
            sample = "" if figure["sample"] == last_sample else f", measured on {figure['sample']}"
            sentences.append(f"{words.format(value)}{sample}.")
            last_sample = figure["sample"]
    return sentences
