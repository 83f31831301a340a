from collections import Counter

import pytest

from monai_lung.data.splits import LIDC_TEST, LIDC_VALIDATION, patient_hash, pseudonym, split_of
from tests.prepared import items_in


def test_hash_and_splits_never_change():
    assert patient_hash("abc") == "ba7816bf8f01cfea"
    assert [split_of(f"LIDC-IDRI-{number:04d}") for number in (1, 2, 8)] == ["test", "training", "validation"]
    assert (len(LIDC_VALIDATION), len(LIDC_TEST), len(LIDC_VALIDATION & LIDC_TEST)) == (97, 105, 0)


def test_other_patients_split_eight_to_one_to_one():
    counts = Counter(split_of(pseudonym(f"case {number}")) for number in range(5000))
    assert counts == pytest.approx({"training": 4000, "validation": 500, "test": 500}, abs=75)


def test_pseudonyms_ignore_spelling_and_keep_public_ids():
    assert pseudonym("Müller") == pseudonym("MU\u0308LLER") != pseudonym("Muller")
    assert pseudonym("case  7") == pseudonym("Case\u00a07")
    assert pseudonym("scans/lidc-idri-0007_n0") == "LIDC-IDRI-0007"


@pytest.mark.real_data
def test_sample_patients_keep_their_split(real_data):
    items = items_in(real_data / "nodules")
    assert [split_of(item["patient"]) for item in items] == [item["split"] for item in items]
