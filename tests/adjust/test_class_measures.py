"""The quantiles that a bundle keeps tell what all the images would."""

from dataclasses import replace

import numpy as np
import pytest

from cfx_runtime.adjustments.class_measures import MEASURES_FILE, ClassMeasures
from cfx_runtime.adjustments.controls import measure
from cfx_runtime.bundle.reading import read_bundle
from cfx_training.patches.stored import Patches
from cfx_training.runs import read_run
from tests.flawed_parts import SPOTS, spotted


def stored(values, rows_of, multi_label=False):
    measures = [{"tint": value, "warmth": 0.0} for value in values]
    made = ClassMeasures.of(measures, rows_of, by_label=True, multi_label=multi_label)
    return ClassMeasures.read(made.file())


def median_of(measures, outcome, control):
    return measures.medians[outcome, measures.controls.index(control)]


@pytest.mark.parametrize("seed", range(5))
def test_medians_and_auroc_are_those_of_the_images(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(3, 600, p=[0.1, 0.6, 0.3])
    values = random.normal(size=3)[labels] + random.normal(size=600)
    measures = stored(values, [np.flatnonzero(labels == label) for label in range(3)])
    for label in range(3):
        own, rest = values[labels == label], values[labels != label]
        assert median_of(measures, label, "tint") == pytest.approx(np.median(own), abs=1e-5)
        exact = (own[:, None] > rest).mean()
        assert measures.auroc(label, "tint") == pytest.approx(exact, abs=0.015)
        assert measures.auroc(label, "warmth") == pytest.approx(0.5)


def test_a_labels_rest_is_its_absence():
    first, second = np.arange(10), np.arange(10, 20)
    measures = stored(np.arange(20.0), [first, first[:5], second, np.arange(5, 20)], True)
    assert measures.auroc(0, "tint") == 0
    assert measures.auroc(2, "tint") == pytest.approx(1)


def test_a_class_without_images_is_set_apart_by_nothing():
    measures = stored([1.0, 2.0], [np.arange(2), np.arange(0)])
    assert [measures.auroc(label, "tint") for label in (0, 1)] == [0.5, 0.5]
    assert np.isnan(median_of(measures, 1, "tint"))


def test_a_bundle_has_the_measures_of_each_labels_images(tiny):
    images, labels = spotted(150)
    bundle = read_bundle(tiny.patches)
    measures = ClassMeasures.read(bundle.files[MEASURES_FILE])
    assert measures.by_label
    assert measures.counts.tolist() == np.bincount(labels).tolist()
    for label in range(len(SPOTS)):
        own = [measure(bundle.manifest.preprocessing.apply(x)) for x in images[labels == label]]
        for name in measures.controls:
            median = np.median([each[name] for each in own])
            assert median_of(measures, label, name) == pytest.approx(median, abs=1e-5)


def test_a_run_without_measures_takes_them_from_its_pictures(tiny):
    run = read_run(tiny.patches_run)
    earlier = replace(run, files={x: y for x, y in run.files.items() if x != MEASURES_FILE})
    kept, derived = (Patches.read(each).measures for each in (run, earlier))
    assert not derived.by_label
    assert derived.medians == pytest.approx(kept.medians, abs=0.02)
