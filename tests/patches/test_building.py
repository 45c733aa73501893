"""`cfx build`: the models and data that it takes, and what it refuses."""

import numpy as np
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_export.methods.patch import donors, graphs
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.patches.bank import Bank
from cfx_runtime.patches.patcher import Patcher
from cfx_training.patches.image_pass import Observer
from cfx_training.patches.sampling import sample_pictures
from cfx_training.runs import read_run
from tests.commands import cfx_command, refusal, succeeded
from tests.export.layer_zoo import Apply
from tests.flawed_parts import SPOTS, SpotFinder, source_of, spot_cnn, spotted
from tests.onnx_files import as_input, exported, in_production, rounded
from tests.shapes import write_class_folders

IMAGES, LABELS = spotted(60)
NEW, NEW_LABELS = spotted(9, seed=5)
PLATE = {"height": 24, "width": 30, "classes": SPOTS}


def assert_mended(explainer, images):
    for result in explainer.explain_batch(images, "pass"):
        assert (result.status, result.changes[0].kind) == ("found", "erased")
        assert np.ptp(result.image) < 60


def test_a_model_of_good_parts_alone_is_mended_and_says_what_it_lacks(tmp_path):
    grey = {"factory": SpotFinder(), "channel_order": "grey"}
    cfx_export.build((IMAGES[LABELS == 0, ..., 0], None), tmp_path, PLATE | grey)
    assert_mended(explainer := cfx.load(tmp_path), NEW[NEW_LABELS > 0, ..., 0])
    result = explainer.explain(NEW[0, ..., 0], "dark")
    assert (result.status, result.warning_codes) == ("stalled", ("no_target_images",))


def test_a_model_without_a_gradient_is_searched_by_hiding_places(tmp_path, caplog):
    stepped = Apply(lambda x, model: torch.floor(model(x) * 4) / 4, spot_cnn())
    file = exported(stepped, as_input(IMAGES[:2]), tmp_path / "model.onnx", open_axes=())
    cfx_export.build((IMAGES[:18], None), tmp_path / "bundle", PLATE | {"onnx": file})
    assert "by hiding each in turn" in caplog.text
    assert_mended(cfx.load(tmp_path / "bundle"), NEW[NEW_LABELS > 0])


def test_an_8_bit_file_confirms_with_its_own_rounding(tmp_path):
    file = rounded("QDQ", spot_cnn(), as_input(IMAGES), tmp_path / "model.onnx")
    cfx_export.build((IMAGES, None), tmp_path / "bundle", PLATE | {"onnx": file})
    assert_mended(explainer := cfx.load(tmp_path / "bundle"), NEW[NEW_LABELS > 0])
    result = explainer.explain(NEW[1], "pass")
    expected = in_production(file, as_input([result.image])).softmax(1)[0, 0]
    assert result.probability == pytest.approx(float(expected), abs=1e-6)


def test_a_fitted_head_and_words_share_one_bundle(tiny, tmp_path):
    named, model = (IMAGES, np.array(["good", "light", "shade"])[LABELS]), {"factory": spot_cnn()}
    cfx_export.build(named, tmp_path / "head", PLATE | model, fit_head=True)
    assert cfx.load(tmp_path / "head").explain(NEW[2], "good").source == "shade"
    explainer = cfx.load(tiny.words_and_patches)
    assert (tiny.words_and_patches / "words.html").exists()
    assert explainer.methods == ["patch", "adjust", "countex"]
    assert_mended(explainer, NEW[NEW_LABELS > 0])
    assert explainer.explain(NEW[1], "pass", method="countex").concepts
    assert explainer.explain_features(np.ones((1, 2), "f"), method="countex")[0].method == "countex"
    with pytest.raises(ValueError, match="only concept methods"):
        explainer.explain_features(np.ones((1, 2), "f"))


@pytest.fixture
def command(tmp_path):
    write_class_folders(tmp_path / "data", IMAGES, np.array(SPOTS)[LABELS])

    def run(*flags, classes=SPOTS):
        toml = (
            f'factory = "tests.flawed_parts:spot_cnn"\nheight = 24\nwidth = 30\nclasses = {classes}'
        )
        (model := tmp_path / "model.toml").write_text(toml)
        return cfx_command(
            "build", tmp_path / "data", "--classifier", model, "--out", tmp_path / "out", *flags
        )

    return run


def test_the_command_says_what_it_keeps_and_an_interruption_loses_nothing(
    command, tmp_path, monkeypatch
):
    assert "holds some of your pictures" in succeeded(command()).stdout
    assert "at most 32 MB" in " ".join(cfx_command("build", "--help").stdout.split())
    before = read_bundle(tmp_path / "out").id

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(donors, "_within_the_limit", interrupt)
    assert command().exit_code == 1
    assert read_bundle(tmp_path / "out").id == before


def test_bad_settings_models_and_data_are_refused_before_the_pass(command, tmp_path, monkeypatch):
    monkeypatch.setattr(Observer, "patches", None)
    (table := tmp_path / "expect.csv").write_text("file,pass\ndata/pass/000.png,0.5\n")
    assert "differ from production" in refusal(command("--expect", table))
    assert "add --words" in refusal(command("--clip", "hf:x"))
    assert "3 classes, but 2 are named" in refusal(command(classes=SPOTS[:2]))
    assert "out of order" in refusal(command(classes=SPOTS[::-1]))
    with pytest.raises(ValueError, match="too few"):
        cfx_export.build((IMAGES[:3], None), tmp_path / "out", nn.Identity())


def test_the_parity_check_catches_a_wrong_attribution(tiny, tmp_path, monkeypatch):
    right = graphs.PatchGraphs._gradient
    monkeypatch.setattr(graphs.PatchGraphs, "_gradient", lambda *given: right(*given) * 1.2)
    with pytest.raises(cfx.Error, match=r"attribute.onnx disagrees.*--gradient analytic"):
        cfx_export.export(tiny.patches_run, tmp_path)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("classes", [2, 30, 300])
def test_the_pictures_stay_within_the_limit_and_the_classes_share_it(tiny, monkeypatch, classes):
    monkeypatch.setattr(donors, "MAX_PATCH_BYTES", limit := 150_000)
    images, preprocessing = spotted(600)[0], read_run(tiny.patches_run).index.preprocessing
    rows_of = [np.arange(first, 600, classes) for first in range(classes)]
    sample = sample_pictures(images, rows_of, preprocessing, 0)
    blank = np.zeros((24, 30), np.uint8)
    kept = donors._within_the_limit(
        sample, [donors.Candidate(*use, blank, 0) for use in sample.uses]
    )
    assert 0.9 * limit < len(kept.file()) <= limit
    assert np.ptp(np.bincount(kept.uses[:, 0], minlength=classes)) <= 1
    bank = Bank.read(kept.file())
    by_source = {source_of(image): image for image in images}
    assert all(np.array_equal(bank.picture(n), by_source[x]) for n, x in enumerate(bank.sources))


class Attending(nn.Module):
    """Its class token attends wholly to a spotted patch, so its true gradient is next to 0."""

    def __init__(self):
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, 4, 6, 6), nn.LayerNorm(4)
        self.values, self.head = nn.Linear(4, 4, bias=False), nn.Linear(4, 3)
        signs = torch.tensor([1.0, -1, 0, 0])
        self.patches.weight.data = signs.view(4, 1, 1, 1).repeat(1, 3, 6, 6)
        self.patches.bias.data = torch.tensor([0, 0, 1.0, -1]) - signs * 108 * 128 / 255
        self.values.weight.data = torch.eye(4)
        self.head.weight.data = torch.stack([0 * signs, signs, -signs]) * 3
        self.head.bias.data = torch.tensor([4.0, 0, 0])

    def forward(self, images):
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([patches[:, :1] * 0, patches], 1)
        read = self.norm(tokens)
        attention = (20 * read[..., :1] ** 2).transpose(1, 2).softmax(2)
        return self.head((tokens + self.values(attention @ read))[:, 0])


@pytest.mark.parametrize("opset", [14, 17])  # The norm is written out, or is one node.
def test_a_class_tokens_evidence_is_on_the_patch_that_it_reads(tmp_path, opset):
    file = exported(Attending(), as_input(IMAGES[:2]), tmp_path / "model.onnx", opset)
    cfx_export.build((IMAGES[:9], None), tmp_path / "bundle", PLATE | {"onnx": file})
    explainer = cfx.load(tmp_path / "bundle")
    classifier = Patcher(explainer._bundle, explainer._driver).classifier
    for top, left, level in ((0, 18, 255), (18, 6, 0), (6, 24, 255)):
        (plate := np.full((24, 30, 3), 128, np.uint8))[top : top + 6, left : left + 6] = level
        assert explainer.evidence(plate)[top : top + 6, left : left + 6].max() == 1
        attribution = classifier.attribute(plate, classifier.predict(plate).own)[1]
        # The patch gives the class 3·2√2 of a logit, and 1 in 21 of that is the tokens' mean.
        peaks = attribution.fine.max(), attribution.coarse.max()
        assert peaks == pytest.approx([6 * 2**0.5 * 20 / 21] * 2, rel=0.01)


def test_no_head_is_fitted_to_a_class_whose_images_cannot_be_read(tmp_path):
    items = [*zip(IMAGES, LABELS.tolist(), strict=True), (b"damaged", 3)]
    with pytest.raises(cfx.Error, match="only 3 of the 4 classes"):
        cfx_export.build(items, tmp_path, PLATE | {"factory": spot_cnn()}, fit_head=True)
