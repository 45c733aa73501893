"""An option that differs from image to image gives each the answer that it would get alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfx_runtime as cfx
from cfx_runtime.explainer import engine_of
from cfx_runtime.search.engine import Engine
from tests.explainers import DRIVERS, open_with, same_answers
from tests.tiny_runs import shape_cases

FIXTURES = Path(__file__).parents[1] / "fixtures"
CHOICES = {
    "clarity": {"confidence": [0.2, 0.9, None], "max_steps": [0, 2, 50], "radius": [0.5, 3]},
    "countex": {
        "radius": [0.5, 2, None],
        "concepts": [None, ["red", "wide", "tall"], ("blue", "tall")],
        "exclude": [None, ["red"], []],
    },
}


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("kind", CHOICES)
def test_each_row_follows_its_own_options(kind, version, driver):
    explainer = open_with(driver, FIXTURES / version / f"{kind}-bundle")
    (images, targets), random = shape_cases(14), np.random.default_rng(0)
    each = {
        name: [values[index] for index in random.integers(len(values), size=14)]
        for name, values in CHOICES[kind].items()
    }
    alone = [
        explainer.explain(images[row], targets[row], **{name: each[name][row] for name in each})
        for row in range(14)
    ]
    assert same_answers(explainer.explain_batch(images, targets, **each), alone).all()
    assert not same_answers(explainer.explain_batch(images, targets), alone).all()


@pytest.mark.parametrize(
    ("name", "given", "listed"),
    [
        ("concepts", [{"red"}, {"tall", "blue"}], [["red"], ["blue", "tall"]]),
        ("concepts", ["red", ["blue", "tall"]], [["red"], ["blue", "tall"]]),
        ("concepts", np.array([["red"], ["tall"]]), [["red"], ["tall"]]),
        ("concepts", np.array(["red", None]), [["red"], None]),
        ("concepts", np.array(["red", "tall"], object), [["red", "tall"]] * 2),
        ("concepts", {"red", "tall"}, [["red", "tall"]] * 2),
        ("max_steps", range(2), [0, 1]),
    ],
)
def test_the_container_does_not_matter(name, given, listed):
    explainer, cases = open_with("loop", FIXTURES / "v2" / "countex-bundle"), shape_cases(2)
    ours, theirs = (explainer.explain_batch(*cases, **{name: each}) for each in (given, listed))
    assert same_answers(ours, theirs).all()


@pytest.mark.parametrize("value", [np.array(None), {0.6, 0.9}, pd.DataFrame({"a": [0.6, 0.9]})])
def test_what_lists_no_value_for_each_image_is_refused(value):
    explainer = open_with("loop", FIXTURES / "v2" / "countex-bundle")
    with pytest.raises(cfx.Error, match="confidence"):
        explainer.explain_batch(shape_cases(2)[0], confidence=value)


def test_features_too_large_for_float32_are_refused():
    explainer = open_with("loop", FIXTURES / "v2" / "countex-bundle")
    with pytest.raises(cfx.Error, match="too large for float32"):
        explainer.explain_features(np.full((1, *explainer._feature_shape), 1e300))


def test_a_bad_value_is_its_rows_error():
    explainer, images = open_with("loop", FIXTURES / "v2" / "countex-bundle"), shape_cases(3)[0]
    options = {"max_steps": np.array([5, -1, 5]), "exclude": [["red"], ["red"], ["rde"]]}
    first, second, third = explainer.explain_batch(images, on_error="return", **options)
    assert first.error is None
    assert "max_steps must be a whole number" in second.error
    assert "did you mean 'red'" in third.error
    with pytest.raises(ValueError, match="item 1: max_steps"):
        explainer.explain_batch(images, **options)
    with pytest.raises(TypeError, match="time_limit must be"):
        explainer.explain_batch(images, time_limit=[1, 2, 3])


@pytest.mark.parametrize("bad", [{"max_steps": 100_001}, {"exclude": ["rde"]}])
def test_a_bad_value_is_refused_before_any_search(bad, monkeypatch):
    explainer = open_with("loop", FIXTURES / "v2" / "countex-bundle")
    count = engine_of(explainer).driver.max_rows + 1
    monkeypatch.setattr(Engine, "search", lambda *_, **__: pytest.fail("it searched"))
    options = {name: [None] * (count - 1) + [value] for name, value in bad.items()}
    with pytest.raises(ValueError, match=f"item {count - 1}: "):
        explainer.explain_batch([shape_cases(1)[0][0]] * count, **options)
