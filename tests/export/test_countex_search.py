import numpy as np
import pytest
import torch

import cfx_export
import cfx_runtime as cfx
from cfx_training.countex.stored import CountexRun
from cfx_training.evaluation.concept_metrics import weight_matrix
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run
from tests.benchmarks import eager_countex
from tests.explainers import same_answers
from tests.export.graph_runner import assert_same_path, search_path
from tests.tiny_runs import shape_cases


def stored(bundle):
    return CountexRun.read(read_run(bundle.with_suffix("")))


@pytest.mark.parametrize("name", ["concepts", "mlp_projector", "linear"])
@pytest.mark.parametrize("rule", ["sparse", "adaptive"])
def test_the_listed_concepts_give_the_target_in_pytorch(tiny, name, rule):
    run, (images, _) = stored(getattr(tiny, name)), shape_cases(30)
    transform = read_run(getattr(tiny, name).with_suffix("")).index.preprocessing
    images = np.array([transform.apply(image) for image in images])
    results = cfx.load(getattr(tiny, name)).explain_batch(images, step_rule=rule, radius=2)
    found = [result.status == "found" for result in results]
    w = torch.tensor(weight_matrix(results, run.concepts)).float()
    logits = eager_countex.anchored_logits(run, run.bottom(to_unit(torch.tensor(images))), w)
    targets = torch.tensor([result.target_index for result in results])
    assert np.mean(found) >= 0.9
    assert (logits.argmax(1) == targets).tolist() == found
    probabilities = logits.softmax(1)[torch.arange(30), targets].tolist()
    assert [result.probability for result in results] == pytest.approx(probabilities, abs=1e-3)


def test_a_model_split_early_moves_every_place_alike(tiny):
    run, (images, targets) = stored(tiny.early_split), shape_cases(12)
    results = cfx.load(tiny.early_split).explain_batch(images, targets, radius=2)
    w = torch.tensor(weight_matrix(results, run.concepts)).float()
    shift = w @ run.bank @ run.projectors[1].layers[0][0]
    features = tiny.cnn.stem(to_unit(torch.tensor(images))) + shift[:, :, None, None]
    reached = (tiny.cnn[1:](features).argmax(1) == torch.tensor(targets)).tolist()
    assert reached == [result.status == "found" for result in results]
    assert any(reached)


def test_sgd_without_the_anchor_follows_the_paper_step_for_step(tiny):
    run = stored(tiny.concepts)
    for features in run.held_out[:3, None]:
        target, given = run.top(features).argmin().item(), {"features": features.numpy()}
        options = {"step_rule": "sgd", "learning_rate": 1e-5, "max_steps": 30}
        ours = search_path(tiny.concepts, "countex-unanchored", given, target, **options)
        theirs = eager_countex.papers_countex(run, features, target, 1e-5, max_steps=30)
        assert_same_path(ours, theirs, tolerance=1e-5)


@pytest.mark.parametrize("name", ["clarity", "concepts"])
def test_analytic_and_differentiated_graphs_give_the_same_answers(tiny, name):
    bundle, cases = getattr(tiny, name), shape_cases(20)
    other = tiny.export(bundle.with_suffix(""), "-autodiff", gradient="autodiff")
    for rule in ("adaptive", "sgd", "adam" if name == "clarity" else "sparse"):
        ours, theirs = (
            cfx.load(each).explain_batch(*cases, step_rule=rule, max_steps=40)
            for each in (bundle, other)
        )
        assert same_answers(ours, theirs).all()


def test_a_head_without_an_analytic_gradient_says_so(tiny, tmp_path):
    with pytest.raises(cfx.Error, match="analytic gradient; choose auto"):
        cfx_export.export(tiny.early_split.with_suffix(""), tmp_path / "b", gradient="analytic")
