"""CounTEX on real photographs and pretrained weights, through the commands."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_training.countex.stored import CountexRun
from cfx_training.evaluation.attributes import read_attributes
from cfx_training.evaluation.concept_metrics import concept_metrics, weight_matrix
from cfx_training.runs import read_run
from reproduce.grounding import VISUAL, Photographs
from tests.benchmarks.eager_countex import anchored_logits
from tests.commands import cfx_command, cfx_eval, cfx_export_command, cfx_train, succeeded
from tests.explainers import other_classes, share_found
from tests.onnx_files import resnet18_as_a_file

RESNET, SIGLIP = "resnet18.a1_in1k", "hf:google/siglip-base-patch16-224"
VIT = "google/vit-base-patch16-224"


@pytest.fixture(scope="module")
def train(data_folder, tmp_path_factory):
    def run(data, *options):
        out = tmp_path_factory.mktemp("countex") / "run"
        clip = ("--clip", SIGLIP, "--features", data_folder / "features")
        succeeded(cfx_train("countex", data, "--out", out, *clip, *options))
        return out

    return run


@pytest.fixture(scope="module")
def attributes(data_folder):
    return "--concepts", data_folder / "animals" / "predicates.txt"


@pytest.fixture(scope="module")
def animals(train, data_folder, attributes):
    run = train(
        data_folder / "animals", "--classifier", f"timm:{RESNET}", "--fit-head", *attributes
    )
    files = sorted((data_folder / "animals" / "val").glob("*/*"))
    bundle, features = exported(run), timm_outputs(files, num_classes=0)
    return SimpleNamespace(
        run=CountexRun.read(read_run(run)), bundle=bundle, files=files, features=features
    )


def exported(run):
    succeeded(cfx_export_command(run, bundle := run.with_name("bundle")))
    return bundle


@torch.no_grad()
def timm_outputs(files, **settings):
    model = timm.create_model(RESNET, pretrained=True, **settings).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    return torch.cat([model(batch) for batch in images.split(16)])


def assert_predicts(bundle, files, expected):
    explainer, expected = cfx.load(bundle), expected.argmax(1).numpy()
    predicted = explainer.predict(files).argmax(1)
    # With no steps, the probability is that of the search's own head at w = 0.
    at_zero = explainer.explain_batch(files, max_steps=0)
    searched = np.array([result.source_index for result in at_zero])
    print("predict", (predicted == expected).mean(), "w = 0", (searched == expected).mean())
    assert min((predicted == expected).mean(), (searched == expected).mean()) >= 0.995
    return at_zero


def test_the_bundle_is_the_classifier_with_its_fitted_head(animals):
    logits = animals.run.top(animals.features)
    at_zero = assert_predicts(animals.bundle, animals.files, logits)
    expected = logits.softmax(1)[range(len(logits)), [r.target_index for r in at_zero]].tolist()
    assert [result.probability for result in at_zero] == pytest.approx(expected, abs=1e-3)


def test_sparse_answers_are_short_and_complete(animals):
    explainer, run = cfx.load(animals.bundle), animals.run
    targets = other_classes(run.top(animals.features).argmax(1), len(explainer.classes))
    sparse = explainer.explain_batch(animals.files, targets, grounded=False)
    dense = explainer.explain_features(animals.features, targets, step_rule="adaptive")
    length = np.median([len(result.concepts) for result in sparse])
    ours, theirs = (np.median([result.distance for result in each]) for each in (sparse, dense))
    print("found", share_found(sparse), "concepts", length, "distance ratio", ours / theirs)
    assert share_found(sparse) >= 0.99
    assert length <= 8
    assert ours <= 2 * theirs
    w = torch.tensor(weight_matrix(sparse, run.concepts)).float()
    reached = anchored_logits(run, animals.features, w).argmax(1).numpy() == targets
    assert reached[[result.status == "found" for result in sparse]].all()


def test_the_onnx_file_alone_gives_the_same_words(
    animals, train, data_folder, attributes, tmp_path
):
    described = resnet18_as_a_file(animals.bundle.with_name("run"), tmp_path)
    bundle = exported(train(data_folder / "animals", "--classifier", described, *attributes))
    targets = other_classes(animals.run.top(animals.features).argmax(1), 39)
    ours, theirs = (
        cfx.load(each).explain_batch(animals.files, targets) for each in (bundle, animals.bundle)
    )
    for one, other in zip(ours, theirs, strict=True):
        assert (one.status, one.source) == (other.status, other.source)
        assert dict(one.concepts) == pytest.approx(dict(other.concepts), abs=1e-3)


def share_of_signs_right(results, concepts, truth):
    """Among the listed concepts by which the table tells the two classes apart."""
    changes = np.nan_to_num([truth[r.target_index] - truth[r.source_index] for r in results])
    products = weight_matrix(results, concepts) * changes
    return (products > 0).sum() / (products != 0).sum()


def test_resnet_answers_agree_with_the_attribute_table(animals, data_folder):
    data = data_folder / "animals"
    run = succeeded(cfx_eval(animals.bundle, data, "--attributes", data, "--json"))
    by_rule = {row["step_rule"]: row for row in json.loads(run.stdout)["methods"]}
    print("AUROC", by_rule["adaptive"]["AUROC"], "denied", by_rule["sparse"]["denied"])
    assert by_rule["adaptive"]["AUROC"]["value"] >= 0.72
    explainer = cfx.load(animals.bundle)
    concepts = read_bundle(animals.bundle).manifest.methods["countex"].concepts
    truth = read_attributes(data).aligned(explainer.classes, concepts)
    targets = other_classes(explainer.predict(animals.files).argmax(1), len(explainer.classes))
    sparse = explainer.explain_batch(animals.files, targets, step_rule="sparse")
    assert share_of_signs_right(sparse, concepts, truth) >= 0.9


def test_linear_probe_answers_agree_with_the_attribute_table(train, data_folder, attributes):
    folder = train(data_folder / "animals", "--classifier", "linear", *attributes)
    run, explainer = CountexRun.read(read_run(folder)), cfx.load(exported(folder))
    truth = read_attributes(data_folder / "animals").aligned(explainer.classes, run.concepts)
    targets = other_classes(run.top(run.held_out).argmax(1), len(explainer.classes))
    dense, sparse = (
        explainer.explain_features(run.held_out, targets, step_rule=rule)
        for rule in ("adaptive", "sparse")
    )
    assert concept_metrics(dense, run.concepts, truth)["AUROC"].value >= 0.8
    assert share_of_signs_right(sparse, run.concepts, truth) >= 0.9


def test_imagenet_with_the_models_own_classes(train, data_folder):
    bundle = exported(train(data_folder / "imagenet", "--classifier", f"timm:{RESNET}"))
    rows = (data_folder / "imagenet" / "val.csv").read_text().splitlines()[1:]
    files = [data_folder / "imagenet" / row.partition(",")[0] for row in rows]
    assert len(cfx.load(bundle).classes) == 1000
    assert_predicts(bundle, files, timm_outputs(files))
    run = succeeded(cfx_command("explain", bundle, files[0], "--target", "zebra"))
    assert ". It would be zebra (" in run.stdout


def test_grounded_words_are_true_of_the_photograph(train, data_folder, tmp_path):
    (names := tmp_path / "visual.txt").write_text("\n".join(VISUAL))
    data, model = data_folder / "animals", ("--classifier", f"timm:{RESNET}", "--fit-head")
    photographs = Photographs(exported(train(data, *model, "--concepts", names)), data)
    print(metrics := photographs.denied(read_attributes(data), grounded=True))
    assert metrics["denied"].value <= 0.18
    assert metrics["not in the table"].value == 0
    assert metrics["flipped"].value >= 0.99
    assert metrics["concepts"].value <= 4


def test_words_maps_and_warnings_with_the_default_vocabulary(train, data_folder, test_digits):
    data, model = data_folder / "animals", ("--classifier", f"timm:{RESNET}", "--fit-head")
    photographs = Photographs(exported(train(data, *model)), data)
    generic, peaks = np.mean(photographs.generic(True)), np.mean([*photographs.peaks(250)])
    warned = {name: np.mean(each) for name, each in photographs.warned(test_digits[0]).items()}
    print("generic", generic, "peaks", peaks, "warned", warned)
    assert generic <= 0.4
    assert peaks >= 0.9
    assert warned.pop("held-out animals") <= 0.02
    assert min(warned.values()) >= 0.95


def test_a_vit(train, data_folder, attributes, tmp_path):
    some = sorted((data_folder / "animals" / "train").glob("*/*"))[::20]
    (table := tmp_path / "some.csv").write_text("file,label\n" + "".join(f"{f},0\n" for f in some))
    bundle = exported(train(table, "--classifier", f"hf:{VIT}", *attributes))
    files = sorted((data_folder / "animals" / "val").glob("*/*"))[::40]
    model = transformers.AutoModelForImageClassification.from_pretrained(VIT)
    processor = transformers.AutoImageProcessor.from_pretrained(VIT)
    with torch.no_grad():
        inputs = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
        assert_predicts(bundle, files, model(**inputs).logits)
    assert share_found(cfx.load(bundle).explain_batch(files, maps=True)) >= 0.9
