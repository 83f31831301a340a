"""The suite runs on one thread, so what threads share is tested here."""

import os
import threading

import numpy as np
import pytest
from scipy import ndimage

from monai_lung.ct.lungs import segment_lungs
from monai_lung.ct.lungs.morphology import count_labels, dilate
from monai_lung.ct.parallel import map_on_threads, together, usable_cores
from tests.threshold_models import chest_scan


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")


def test_functions_run_at_the_same_time_and_answer_in_order():
    meeting = threading.Barrier(3, timeout=60)

    def meet(answer):
        meeting.wait()
        return answer

    assert map_on_threads(meet, "abc") == ["a", "b", "c"]
    answers = together(lambda: meet(threading.get_ident()), lambda: meet(1), lambda: meet(2))
    assert answers == [threading.get_ident(), 1, 2]


def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        together(lambda: 1, lambda: 1 / 0)
    with pytest.raises(ValueError, match="first"):
        map_on_threads(int, ["1", "first", "second"])


@pytest.mark.parametrize("value", ["", "0", "4,2"])
def test_an_unusable_thread_count_is_passed_over(monkeypatch, value):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(7), raising=False)
    assert usable_cores() == 7


def test_the_lungs_do_not_depend_on_the_threads(monkeypatch):
    on_threads = segment_lungs(chest_scan())
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert set(np.unique(on_threads)) == {0, 1, 2}
    np.testing.assert_array_equal(on_threads, segment_lungs(chest_scan()))


@pytest.mark.parametrize("seed", range(6))
def test_the_quick_morphology_gives_what_the_libraries_give(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 12, 3)) < 0.03
    mask[0, 0, -1] = True  # a row's end must not reach into the next row
    spacing_mm = rng.choice((1.0, 2.0), 3)
    expected = ndimage.distance_transform_edt(~mask, spacing_mm) <= 3.1
    np.testing.assert_array_equal(dilate(np.asfortranarray(mask), 3.1, spacing_mm), expected)
    labels = ndimage.label(mask)[0]
    for some in (labels, labels[mask], labels[:0]):
        np.testing.assert_array_equal(count_labels(some, 99), np.bincount(some.ravel(), minlength=99), strict=True)
