"""Answers in words rest on what the image shows, and say where it shows it."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_training.countex.concept_scores import shown
from cfx_training.countex.stored import CountexRun
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run
from cfx_training.user_model.distribution import Distribution
from tests.commands import cfx_command, succeeded
from tests.explainers import DRIVERS, open_with, same_answers
from tests.shapes import shapes
from tests.test_stored_formats import FIXTURES
from tests.tiny_runs import shape_cases


def stored(bundle):
    return CountexRun.read(read_run(bundle.with_suffix("")))


@pytest.mark.parametrize("name", ["concepts", "mlp_projector", "early_split", "linear"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_concept_has_evidence_or_is_marked(tiny, name, driver):
    bundle = read_bundle(getattr(tiny, name))
    explainer, concepts = (
        open_with(driver, getattr(tiny, name)),
        stored(getattr(tiny, name)).concepts,
    )
    results = explainer.explain_batch(*shape_cases(16), confidence=0.8)
    for result in results:
        has = dict(zip(concepts, bundle.prevalence[result.target_index] >= 0.4, strict=True))
        for concept, weight in result.concepts:
            is_seen = concept in dict(result.seen)
            holds = is_seen if weight < 0 else has[concept] and not is_seen
            assert holds or concept in result.ungrounded
            assert (f'"{concept}" (' in result.sentence) == (concept in result.ungrounded)
        warnings = [text for text in result.warnings if "without evidence" in text]
        assert len(warnings) == bool(result.ungrounded)
        assert all(f'"{concept}"' in warnings[0] for concept in result.ungrounded)
    assert any(len(result.ungrounded) < len(result.concepts) for result in results)


def test_with_only_concepts_that_lack_evidence_all_are_listed(tiny):
    explainer, (images, targets) = cfx.load(tiny.concepts), shape_cases(1)
    first = explainer.explain(images[0], targets[0])
    has = read_bundle(tiny.concepts).prevalence[targets[0]] >= 0.4
    supported = [*dict(first.seen), *np.array(stored(tiny.concepts).concepts)[has]]
    result = explainer.explain(images[0], targets[0], exclude=supported)
    assert result.ungrounded == tuple(dict(result.concepts)) != ()


def test_grounded_false_is_the_search_of_a_run_without_grounding(tiny, tmp_path):
    explainer, cases = cfx.load(tiny.concepts), shape_cases(12)
    run = stored(tiny.concepts)
    features = run.bottom(to_unit(torch.tensor(cases[0])))
    free = explainer.explain_batch(*cases, grounded=False, max_steps=1)
    for row, result in zip(features, free, strict=True):
        w = torch.zeros(len(run.bank), requires_grad=True)
        logits = tiny.cnn.head(row + w @ run.bank @ run.projectors[1].layers[0][0])
        others = logits[np.arange(3) != result.target_index].logsumexp(0)
        (g,) = torch.autograd.grad(logits[result.target_index] - others, w)
        ((concept, weight),) = result.concepts
        assert concept == run.concepts[g.abs().argmax()]
        assert (abs(weight) <= 0.4 + 1e-6, result.ungrounded) == (True, ())
    flags = [True, False] * 6
    alone = [
        explainer.explain(*case, grounded=flag) for *case, flag in zip(*cases, flags, strict=True)
    ]
    assert same_answers(explainer.explain_batch(*cases, grounded=flags), alone).all()


def test_shares_count_the_training_images_that_the_classifier_gives_each_class(tiny):
    run, prevalence = stored(tiny.early_split), read_bundle(tiny.early_split).prevalence
    evidence, grounding = run.evidence(3), run.grounding
    weight, bias = evidence.affine(grounding.embeddings)
    showing = shown(grounding.embeddings @ weight + bias).float()
    expected = torch.stack([showing[grounding.predictions == each].mean(0) for each in range(3)])
    assert prevalence == pytest.approx(expected.numpy())
    assert grounding.predictions.tolist() == stored(tiny.concepts).grounding.predictions.tolist()


@pytest.mark.parametrize("driver", DRIVERS)
def test_maps_come_with_the_same_answer_and_are_those_of_locate(tiny, driver):
    explainer, cases = open_with(driver, tiny.concepts), shape_cases(6)
    results = explainer.explain_batch(*cases, maps=True)
    assert same_answers(results, explainer.explain_batch(*cases)).all()
    assert any(result.maps for result in results)
    for image, result in zip(cases[0], results, strict=True):
        assert [*result.maps] == [name for name, weight in result.concepts if weight < 0]
        located = explainer.locate(image, [*result.maps])
        assert (located.shape[1:], located.dtype) == ((14, 18), np.float32)
        assert np.reshape([*result.maps.values()], located.shape) == pytest.approx(
            located, abs=1e-4
        )
        again = cfx.Explanation.from_dict(json.loads(json.dumps(result.to_dict())))
        assert (again.seen, again.ungrounded, [*again.maps]) == (
            result.seen,
            result.ungrounded,
            [*result.maps],
        )


def test_a_map_is_the_projector_at_each_position_of_the_last_feature_map(tiny):
    run, image = stored(tiny.concepts), shapes(1)[0]
    weight, bias = run.evidence(3).of_projected
    with torch.no_grad():
        positions = tiny.cnn[:2](to_unit(torch.tensor(image))).movedim(1, -1)
    z = (run.projectors[0](positions) @ weight + bias).movedim(-1, 1)[0]
    cells = z.relu() / (z.relu() + z.square().mean(0).sqrt() + 1)
    padded = functional.pad(cells[:, None], (1, 1, 1, 1), mode="replicate")
    taps = torch.tensor([0.25, 0.5, 0.25])
    smooth = functional.conv2d(padded, taps.outer(taps)[None, None])
    expected = functional.interpolate(smooth, (14, 18), mode="bilinear")[:, 0].numpy()
    assert expected.max() > 0.3
    assert cfx.load(tiny.concepts).locate(image[0], run.concepts) == pytest.approx(
        expected, abs=1e-3
    )


def test_familiarity_passes_its_own_kind_and_no_other():
    random = torch.Generator().manual_seed(0)
    kinds = torch.rand(6, 64, generator=random) ** 4
    rows = kinds[torch.arange(2400) % 6] + 0.05 * torch.randn(2400, 64, generator=random)
    familiar = torch.arange(2400) % 6 < 5
    fitted = Distribution.fit(rows[familiar][:1000], seed=0)
    assert (fitted.ood_score(rows[familiar][1000:]) > 1).float().mean() <= 0.02
    others = torch.cat([rows[~familiar], torch.zeros(1, 64), rows.mean(0, keepdim=True)])
    assert (fitted.ood_score(others) > 1).all()


def test_features_that_never_vary_are_familiar():
    rows = torch.rand(1, 64, generator=torch.Generator().manual_seed(0)).repeat(40, 1)
    fitted = Distribution.fit(rows, seed=0)
    assert fitted.ood_score(rows[:1] * (1 + 1e-6)) == 1 < fitted.ood_score(rows[:1].flip(1))


def test_noise_gets_a_warning_that_shapes_do_not(tiny):
    noise = np.random.default_rng(0).integers(256, size=(20, 14, 18, 3), dtype=np.uint8)
    prevalence = [
        np.mean(["unlike the training" in "".join(result.warnings) for result in results])
        for results in map(cfx.load(tiny.concepts).explain_batch, (noise, shapes(60, seed=4)[0]))
    ]
    assert prevalence[0] >= 0.95
    assert prevalence[1] <= 0.05


def test_what_a_bundle_cannot_give_is_an_error_that_says_how_to_get_it(tiny, mnist_bundle):
    image, old = shapes(1)[0][0], cfx.load(FIXTURES / "v1" / "countex-bundle")
    assert old.explain(image, grounded=False).seen == ()
    new, features = cfx.load(tiny.concepts), np.ones((1, 12), np.float32)
    for call, advice in (
        (lambda: old.explain(image, grounded=True), "--reuse"),
        (lambda: old.explain(image, maps=True), "--reuse"),
        (lambda: old.locate(image, ["red"]), "--reuse"),
        (lambda: cfx.load(mnist_bundle).locate(image, ["red"]), "cfx build --words"),
        (lambda: new.explain(image, step_rule="sgd", grounded=True), "step_rule sparse"),
        (lambda: new.explain(image, method="cce", maps=True), "method countex"),
        (lambda: new.explain_features(features, maps=True), "cannot go with features"),
        (lambda: new.locate(image, ["gren"]), "did you mean 'green'"),
    ):
        with pytest.raises(ValueError, match=advice):
            call()


def test_the_command_takes_both_flags(tiny, tmp_path):
    Image.fromarray(image := shapes(1)[0][0]).save(file := tmp_path / "bar.png")
    run = succeeded(
        cfx_command("explain", tiny.concepts, file, "--no-grounded", "--maps", "--json")
    )
    expected = cfx.load(tiny.concepts).explain(image, grounded=False, maps=True).to_dict()
    printed = json.loads(run.stdout)
    assert (printed["options"], [*printed["maps"]]) == (expected["options"], [*expected["maps"]])
