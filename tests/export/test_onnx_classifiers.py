"""Models that exist only as ONNX files, from training to answers."""

import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_training.countex.stored import CountexRun
from cfx_training.runs import read_run
from tests.explainers import DRIVERS, open_with, same_answers, share_found
from tests.export.layer_zoo import Apply
from tests.onnx_files import as_input, exported, in_production, rounded
from tests.shapes import CLASSES
from tests.tiny_runs import fewest_changes, shape_cases

IMAGES, TARGETS = shape_cases(30)
BATCH = as_input(IMAGES)


def described(file, **keys):
    return {"onnx": file, "classes": CLASSES} | keys


def test_a_file_gives_the_words_of_its_module_with_the_analytic_gradient(tiny, tmp_path):
    file = exported(tiny.cnn, BATCH, tmp_path / "model.onnx")
    run = tiny.countex("words-of-a-file", described(file, split="/pool/pool.1/Flatten"))
    ours, theirs = (
        cfx.load(bundle).explain_batch(IMAGES, TARGETS, radius=2)
        for bundle in (tiny.export(run, gradient="analytic"), tiny.concepts)
    )
    assert same_answers(ours, theirs).all()
    assert share_found(ours) >= 0.9


def test_an_early_cut_of_a_file_for_one_image_serves_an_objective_of_ones_own(tiny, tmp_path):
    model = nn.Sequential(*tiny.cnn[:2], Apply(lambda x: x.reshape(1, 12, 7, 9)), *tiny.cnn[2:])
    file = exported(model, BATCH[:1], tmp_path / "model.onnx", open_axes=())
    run = tiny.countex("early-file", described(file, split="/0/0.2/MaxPool"))
    explainer = cfx.load(tiny.export(run, objectives={"own": fewest_changes}))
    ours, theirs = (
        each.explain_batch(IMAGES[:9], TARGETS[:9], radius=2)
        for each in (explainer, cfx.load(tiny.early_split))
    )
    assert same_answers(ours, theirs).all()
    assert share_found(explainer.explain_batch(IMAGES[:9], method="own")) > 0.5


@pytest.mark.parametrize(
    ("kind", "output"),
    [("dynamic", "logits"), ("float16", "probabilities"), ("QDQ", "probabilities")],
)
def test_a_rounded_file_is_explained_in_words_as_production_runs_it(tiny, tmp_path, kind, output):
    model = tiny.cnn if output == "logits" else nn.Sequential(tiny.cnn, nn.Softmax(1))
    file = rounded(kind, model, BATCH, tmp_path / "model.onnx")
    expected = in_production(file, BATCH)
    if output == "probabilities":
        with pytest.raises(cfx.Error, match='output = "probabilities"'):
            tiny.countex(kind, described(file))
    explainer = cfx.load(tiny.export(tiny.countex(kind, described(file, output=output))))
    expected = expected.softmax(1) if output == "logits" else expected
    assert explainer.predict(IMAGES) == pytest.approx(expected.numpy(), abs=1e-3)
    assert share_found(explainer.explain_batch(IMAGES, radius=2)) >= 0.9


@pytest.mark.parametrize("may_overflow", [False, True])
def test_a_head_that_overflows_on_this_cpu_is_warned_of(tiny, tmp_path, caplog, may_overflow):
    head = nn.Linear(3 * 14 * 18, 3)
    head.weight.data = torch.tensor([[0.01], [-0.01], [0.005]]).repeat(1, head.in_features)
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sigmoid(), nn.Flatten(), head)
    for parameter in model[0].parameters():
        nn.init.ones_(parameter)
    file = rounded("QOperator", model, BATCH, tmp_path / "model.onnx", may_overflow)
    overflows = bool((in_production(file, BATCH) - model(BATCH)).abs().max() > 1)
    tiny.countex(f"overflow-{may_overflow}", described(file))
    assert ("reduce_range=True" in caplog.text) == overflows
    assert may_overflow or not overflows


def test_a_dynamically_quantised_file_guides_and_confirms_pictures(tiny, tmp_path):
    file = rounded("dynamic", tiny.cnn, BATCH, tmp_path / "model.onnx")
    run = tiny.clarity_again("quantised", classifier=described(file))
    bundle = tiny.export(run, methods=["clarity", "wachter"])
    expected = in_production(file, BATCH).softmax(1).numpy()
    for driver in DRIVERS:
        assert open_with(driver, bundle).predict(IMAGES) == pytest.approx(expected, abs=1e-5)
    options = {"method": "wachter", "confidence": 0.7, "max_steps": 200}
    results = cfx.load(bundle).explain_batch(IMAGES[:9], TARGETS[:9], **options)
    said = in_production(file, as_input([result.image for result in results])).argmax(1)
    assert (said == torch.tensor(TARGETS[:9])).tolist() == [r.status == "found" for r in results]
    assert share_found(results) > 0.8


def test_a_file_without_a_gradient_still_confirms_pictures(tiny, tmp_path, caplog):
    model = nn.Sequential(tiny.cnn, Apply(lambda logits: logits + 0 * logits.cumsum(1)))
    file = exported(model, BATCH, tmp_path / "model.onnx")
    with pytest.raises(cfx.Error, match=r"none for CumSum in node '/1/CumSum'.*use Clarity"):
        tiny.countex("no-gradient", described(file))
    assert "to embed" not in caplog.text
    run = tiny.clarity_again("no-gradient", classifier=described(file))
    cfx_export.export(run, tmp_path / "bundle")
    assert "cannot differentiate CumSum" in caplog.text
    explainer = cfx.load(tmp_path / "bundle")
    edits, redrawn = (explainer.explain_batch(IMAGES, TARGETS, method=x) for x in (None, "clarity"))
    assert min(share_found(edits), share_found(redrawn)) >= 0.8
    assert edits[0].mask.any()


def test_a_file_of_labels_keeps_its_precision_under_fp16(tiny, tmp_path, caplog):
    file = exported(nn.Sequential(tiny.cnn, nn.Sigmoid()), BATCH, tmp_path / "model.onnx")
    run = tiny.countex("file-of-labels", described(file, output="label_probabilities"))
    explainer = cfx.load(tiny.export(run, fp16=True, gradient="analytic"))
    assert "keeps its own precision" in caplog.text
    assert explainer.predict(IMAGES) == pytest.approx(in_production(file, BATCH).numpy(), abs=1e-5)


def test_a_new_head_is_fitted_to_a_files_features(tiny, tmp_path):
    file = exported(tiny.cnn, BATCH, tmp_path / "model.onnx")
    run = tiny.countex(
        "refitted", described(file, split="/pool/pool.0/GlobalAveragePool"), fit_head=True
    )
    stored = CountexRun.read(read_run(run))
    torch.testing.assert_close(features := stored.bottom(BATCH), tiny.cnn[:3](BATCH))
    assert (stored.top(features).argmax(1) == torch.arange(30) % 3).float().mean() >= 0.8
