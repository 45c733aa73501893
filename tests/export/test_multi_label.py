"""Models with a sigmoid for each label. The model itself is the reference."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.inputs.targets import ClassIndex
from cfx_training.countex.stored import CountexRun
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run
from tests.commands import cfx_command, cfx_eval, succeeded
from tests.explainers import DRIVERS, open_with, same_answer, share_found
from tests.server.servers import encoded, serving
from tests.shapes import LABELS, shapes, write_class_folders
from tests.tiny_runs import THRESHOLDS

IMAGES, CLASSES = shapes(24, seed=9)
ROWS, TARGETS = np.arange(24), np.arange(24) // 12
BOTH = ["label_pictures", "label_concepts"]


def probabilities(tiny, images):
    return tiny.label_cnn(to_unit(torch.tensor(np.array(images)))).sigmoid().numpy()


def sides(labels, on):
    return [LABELS[i] if x else f"no {LABELS[i]}" for i, x in zip(labels, on, strict=True)]


def assert_turned(results, before, after):
    """`before` and `after` are the model's probabilities, for the images and for the answers."""
    was_on, is_on = ((each > THRESHOLDS)[ROWS, TARGETS] for each in (before, after))
    assert 0 < was_on.mean() < 1
    assert [r.source for r in results] == sides(TARGETS, was_on)
    assert [r.target for r in results] == sides(TARGETS, ~was_on)
    assert [(r.source_index, r.target_index) for r in results] == [(i, i) for i in TARGETS]
    expected = np.abs(was_on - after[ROWS, TARGETS])
    assert [r.probability for r in results] == pytest.approx(expected, abs=1e-3)
    assert [r.status == "found" for r in results] == (is_on != was_on).tolist()
    assert share_found(results) >= 0.8


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_picture_turns_its_label_over(tiny, driver):
    explainer, before = open_with(driver, tiny.label_pictures), probabilities(tiny, IMAGES)
    assert explainer.predict(IMAGES) == pytest.approx(before, abs=1e-4)
    results = explainer.explain_batch(IMAGES, TARGETS)
    assert_turned(results, before, probabilities(tiny, [result.image for result in results]))


@pytest.mark.parametrize("driver", DRIVERS)
def test_concepts_turn_their_label_over(tiny, driver):
    explainer, before = open_with(driver, tiny.label_concepts), probabilities(tiny, IMAGES)
    assert explainer.predict(IMAGES) == pytest.approx(before, abs=1e-4)
    results = explainer.explain_batch(IMAGES, TARGETS, radius=20)
    run = CountexRun.read(read_run(tiny.folder / "label-concepts"))
    weights = torch.tensor([[dict(r.concepts).get(c, 0) for c in run.concepts] for r in results])
    shift = run.projectors[1](weights @ run.bank) - run.projectors[1](0 * weights @ run.bank)
    features = tiny.label_cnn[:3](to_unit(torch.tensor(IMAGES)))
    assert_turned(results, before, tiny.label_cnn[3](features + shift).sigmoid().numpy())


@pytest.mark.parametrize("name", BOTH)
def test_without_a_target_the_label_nearest_its_threshold_is_taken(tiny, name):
    explainer = cfx.load(getattr(tiny, name))
    blends = (IMAGES * 0.5 + IMAGES[::-1] * 0.3).astype(np.uint8)
    nearest = np.abs(probabilities(tiny, blends) - THRESHOLDS).argmin(1)
    results = explainer.explain_batch(blends)
    assert [result.target_index for result in results] == nearest.tolist()
    assert all(map(same_answer, results[:4], map(explainer.explain, blends)))


@pytest.mark.parametrize("name", BOTH)
def test_no_and_a_label_only_ever_turns_it_off(tiny, name):
    explainer = cfx.load(getattr(tiny, name))
    bar, _, post = explainer.explain_batch(IMAGES[:3], "no wide")
    assert same_answer(bar, explainer.explain(IMAGES[0], "wide"))
    assert (bar.source, bar.target) == ("wide", "no wide")
    assert (post.status, post.source) == ("already_target", "no wide")
    assert post.probability == pytest.approx(1 - probabilities(tiny, IMAGES)[2, 0], abs=1e-4)
    with pytest.raises(cfx.Error, match="from 0 to 1"):
        explainer.explain(IMAGES[0], 2)


def test_a_label_that_begins_with_no_keeps_its_name():
    index = ClassIndex(["finding", "no finding"], ["no finding", "no no finding"])
    assert [index.resolve(name) for name in ("no finding", "no no finding")] == [1, 3]


def test_the_commands_take_labels(tiny, tmp_path):
    files = write_class_folders(tmp_path / "data", *shapes(30))
    out = ("--target", "no wide", "--out", tmp_path / "out")
    line = succeeded(cfx_command("explain", tiny.label_pictures, files[0], *out)).stdout
    assert line.startswith(f"{files[0]}: Called wide")
    assert "It would be no wide (" in line
    assert probabilities(tiny, [Image.open(tmp_path / "out" / "000-to-no_wide.png")])[0, 0] < 0.3
    for bundle, found in ((tiny.label_pictures, "found"), (tiny.label_concepts, "flipped")):
        assert "wide, tall" in succeeded(cfx_command("inspect", bundle, "--check")).stdout
        run = cfx_eval(bundle, tmp_path / "data", "--step-rule", "adaptive", "--json")
        assert json.loads(succeeded(run).stdout)["methods"][0][found]["value"] > 0.5


def test_the_server_takes_labels(tiny):
    name, file = tiny.label_concepts.name, encoded(IMAGES[0])
    with serving(tiny.label_concepts) as server:
        assert server.call(f"/v2/models/{name}")[1]["multi_label"]
        for query in ("target=wide", "target=no+wide", "target_index=0"):
            answer = server.call(f"/explain/{name}?{query}", file)[1]
            assert (answer["source"], answer["target"]) == ("wide", "no wide")
