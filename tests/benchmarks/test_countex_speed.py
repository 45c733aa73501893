"""ResNet18 over the 1,153 Broden concepts, with a head for the animals and with its own."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_training.countex.stored import CountexRun
from cfx_training.evaluation.concept_metrics import weight_matrix
from cfx_training.runs import read_run
from tests.benchmarks import eager_countex
from tests.explainers import DRIVERS, open_with, other_classes, same_answers, share_found
from tests.onnx_files import resnet18_as_a_file
from tests.shapes import write_class_folders

# Some of the photographs have the model's own size, and are still to be cropped.
WHOLE = {"preprocessed": False}


@pytest.fixture(scope="module", params=["animals", "imagenet"])
def model(request, data_folder, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp(request.param), data_folder / request.param
    photographs = sorted((data_folder / "animals" / "val").glob("*/*"))[::4]
    images = [np.asarray(Image.open(file).convert("RGB")) for file in photographs]
    write_class_folders(folder / "examples", images, [file.parent.name for file in photographs])
    train = partial(
        cfx_training.train_countex,
        data,
        concepts=data_folder / "concepts" / "broden.csv",
        subject="object",
        features=data_folder / "features",
    )
    train(
        folder / "run",
        "timm:resnet18.a1_in1k",
        fit_head=request.param == "animals",
        concept_images=folder / "examples",
    )
    cfx_export.export(folder / "run", folder / "bundle", methods=["countex", "cce"])
    run, explainer = CountexRun.read(read_run(folder / "run")), cfx.load(folder / "bundle", "cpu")
    classes, features = len(explainer.classes), run.held_out[:200, None]
    return SimpleNamespace(
        name=f"{classes} classes",
        folder=folder,
        train=train,
        run=run,
        explainer=explainer,
        images=images,
        features=features,
        targets=other_classes(run.top(features[:, 0]).argmax(1), classes),
    )


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(("maps", "most"), [(False, 1.1), (True, 1.2)])
def test_an_explanation_against_a_prediction(race, report, model, driver, maps, most):
    explainer, images = open_with(driver, model.folder / "bundle"), model.images
    targets = other_classes(explainer.predict(images, **WHOLE).argmax(1), len(explainer.classes))
    assert share_found(explainer.explain_batch(images, targets, **WHOLE)) >= 0.95
    name = f"explain{' with maps' * maps}, {model.name}, {driver} driver"
    contenders = {
        name: lambda i: explainer.explain(images[i], targets[i], maps=maps, **WHOLE),
        "predict": lambda i: explainer.predict(images[i : i + 1], **WHOLE),
    }
    report(race(contenders, rounds=19, burst=5), *contenders, f"(target: at most {most})")


@pytest.mark.parametrize("model", ["animals"], indirect=True)
def test_an_explanation_of_an_onnx_file_against_a_prediction(race, report, model, tmp_path):
    model.train(tmp_path / "run", resnet18_as_a_file(model.folder / "run", tmp_path))
    cfx_export.export(tmp_path / "run", tmp_path / "bundle")
    explainer, images = cfx.load(tmp_path / "bundle", "cpu"), model.images
    targets = other_classes(explainer.predict(images, **WHOLE).argmax(1), len(explainer.classes))
    assert share_found(explainer.explain_batch(images, targets, **WHOLE)) >= 0.95
    contenders = {
        f"explain, ONNX file, {model.name}": lambda i: explainer.explain(
            images[i], targets[i], **WHOLE
        ),
        "predict": lambda i: explainer.predict(images[i : i + 1], **WHOLE),
    }
    report(race(contenders, rounds=19, burst=5), *contenders, "(target: at most 1.1)")


def test_the_search_alone(race, report, model):
    eager, features, targets = eager_countex.FoldedSparse(model.run), model.features, model.targets
    arrays = features.numpy()
    search = model.explainer.explain_features
    results = search(arrays[:, 0], targets)
    theirs = torch.stack([w for w, *_ in map(eager, features, targets)]).numpy()
    assert (abs(weight_matrix(results, model.run.concepts) - theirs).max(1) < 1e-3).mean() >= 0.95
    contenders = {
        f"eager search, {model.name}": lambda i: eager(features[i], targets[i]),
        "cfx search": lambda i: search(arrays[i], targets[i]),
    }
    report(race(contenders, rounds=10, burst=20), *contenders, "(target: at least 2)")


def test_both_gradients(race, report, model):
    cfx_export.export(model.folder / "run", model.folder / "other", gradient="autodiff")
    ours, other = model.explainer, cfx.load(model.folder / "other", "cpu")
    arrays, targets = model.features.numpy(), model.targets
    answers = (each.explain_features(arrays[:, 0], targets) for each in (ours, other))
    assert same_answers(*answers).mean() >= 0.95
    contenders = {
        f"CounTEX, autodiff, {model.name}": lambda i: other.explain_features(arrays[i], targets[i]),
        "analytic": lambda i: ours.explain_features(arrays[i], targets[i]),
    }
    report(race(contenders, rounds=10, burst=20), *contenders)


def test_cce(race, report, model):
    features, arrays, targets = model.features, model.features.numpy(), model.targets
    contenders = {
        f"eager cce, {model.name}": lambda i: [
            *eager_countex.cce(model.run, features[i], targets[i])
        ],
        "cfx cce": lambda i: model.explainer.explain_features(arrays[i], targets[i], method="cce"),
    }
    report(race(contenders, rounds=10, burst=5), *contenders, "(target: at least 2)")
