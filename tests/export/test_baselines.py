import json

import numpy as np
import pytest
from PIL import Image

import cfx_export
import cfx_runtime as cfx
from cfx_training.clarity.stored import ClarityRun
from cfx_training.countex.stored import CountexRun
from cfx_training.runs import read_run
from tests.benchmarks import eager_baselines, eager_countex
from tests.commands import cfx_command
from tests.export.graph_runner import assert_same_path, search_path
from tests.tiny_runs import shape_cases

IN_PICTURES = ("wachter", "schut", "revise", "revise-ensemble")


@pytest.mark.parametrize("method", IN_PICTURES)
def test_an_image_baseline_follows_its_definition_step_for_step(tiny, method):
    run = ClarityRun.read(read_run(tiny.baselines_run))
    for image, target in zip(*shape_cases(3), strict=True):
        ours = search_path(tiny.baselines, method, {"pixels": image[None]}, target, max_steps=12)
        theirs = eager_baselines.path(run, method, image, target, max_steps=12)
        assert_same_path(ours, theirs, tolerance=1e-3)


def test_cce_follows_its_definition_step_for_step(tiny):
    run = CountexRun.read(read_run(tiny.countex_run))
    for features in run.held_out[:3, None]:
        target = run.top(features).argmin().item()
        ours = search_path(tiny.concepts, "cce", {"features": features.numpy()}, target)
        assert_same_path(ours, eager_countex.cce(run, features, target))


@pytest.mark.parametrize("method", [*IN_PICTURES, "cce"])
def test_a_baseline_runs_from_the_command(tiny, tmp_path, method):
    bundle = tiny.concepts if method == "cce" else tiny.baselines
    Image.fromarray(shape_cases(1)[0][0]).save(file := tmp_path / "bar.png")
    run = cfx_command("explain", bundle, file, "--method", method, "--target", "box", "--json")
    answer = json.loads(run.stdout)
    assert (run.exit_code, answer["source"], answer["target"]) == (0, "bar", "box")
    assert min(answer["steps"], answer["distance"]) > 0


def test_a_baseline_names_the_training_that_it_needs(tiny, tmp_path):
    with pytest.raises(cfx.Error, match="--baselines"):
        cfx_export.export(tiny.clarity_run, tmp_path / "bundle", methods=["schut"])


def test_the_example_objective_changes_the_top_half_less(tiny):
    explainer, (images, targets) = cfx.load(tiny.baselines), shape_cases(30)

    def top_change(**options):
        results = explainer.explain_batch(images, targets, **options)
        assert np.mean([result.status == "found" for result in results]) >= 0.9
        change = np.array([r.image for r in results], float) - explainer.reconstruct(images)
        return np.square(change[:, :7]).mean()

    plain = top_change(method="clarity", step_rule="adam", confidence=0.9)
    assert top_change(method="keep-the-top") < plain
