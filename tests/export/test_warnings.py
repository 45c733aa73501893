"""A picture that should not be trusted says so."""

import json
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_manifest
from cfx_runtime.warning_codes import is_near_chance
from cfx_training import train_clarity
from tests.export.layer_zoo import Apply
from tests.server.servers import edited_bundle
from tests.shapes import shapes
from tests.tiny_runs import shape_cases

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "v1" / "clarity-bundle"


def warned(results, words):
    return [words in "".join(result.warnings) for result in results]


def test_a_class_that_the_vae_erases_is_warned_of_at_every_stage(tiny, tmp_path, caplog):
    """The classifier reads one pixel of a corner, where the VAE loses so faint a mark."""
    corner = Apply(lambda x: 200 * (x[:, :1, 0, 0] - 0.01))
    model = tiny.described(factory=nn.Sequential(corner), split=None, output="logit")
    images = shapes(200, 8, 8)[0]
    images[:, 0, 0, 0] = np.random.default_rng(0).integers(0, 2, 200) * 5
    model |= {"height": 8, "width": 8, "classes": ["clean", "marked"]}
    train_clarity((images, None), tmp_path / "run", classifier=model, epochs=2)
    assert "guessing gives" in caplog.text
    caplog.clear()
    cfx_export.export(tmp_path / "run", tmp_path / "bundle", methods=["clarity", "wachter"])
    assert "guessing gives" in caplog.text

    explainer, images = cfx.load(tmp_path / "bundle"), images[:20]
    results = explainer.explain_batch(images)
    assert all(warned(results, "guessing gives"))
    assert all(result.warning_codes.count("near_chance") == 1 for result in results)
    redrawn = explainer.predict(explainer.reconstruct(images)).argmax(1)
    has_target = redrawn == [result.target_index for result in results]
    assert 0 < has_target.sum() < len(images)
    assert warned(results, "merely redrawing") == has_target.tolist()
    assert ["reconstruction_has_target" in x.warning_codes for x in results] == has_target.tolist()
    sources = [result.source_index for result in results]
    assert not any(warned(explainer.explain_batch(images, sources), "merely redrawing"))
    assert not any(x.warnings for x in explainer.explain_batch(255 - images, method="wachter"))
    methods = read_manifest(tmp_path / "bundle")[1].methods
    assert [method.compared_with for method in methods.values()] == ["reconstruction", "input"]


def test_a_label_that_the_reconstruction_turns_over_is_warned_of(tiny):
    explainer, images = cfx.load(tiny.label_pictures), 255 - shape_cases(30)[0]
    before, after = (
        explainer.predict(x)[:, 0] > 0.3 for x in (images, explainer.reconstruct(images))
    )
    results = explainer.explain_batch(images, 0, method="clarity", max_steps=0)
    assert (before != after).any()
    assert warned(results, "merely redrawing") == (before != after).tolist()


@pytest.mark.parametrize(
    ("share", "chance", "near"),
    [(0.51, 0.5, True), (0.9, 0.5, False), (0.95, 0.95, True), (0.25, 0.03, False)],
)
def test_chance_follows_the_classes_and_their_balance(share, chance, near):
    assert is_near_chance(share, chance) == near


def test_a_bundle_of_format_1_gains_and_loses_its_warnings(tmp_path):
    def edit(manifest):
        manifest["quality"]["ensemble_agreement"] = 0.35
        clarity = manifest["methods"]["clarity"]
        size = np.load(FORMAT_1 / "reference-pixels.npy")[0].size
        in_pixels = clarity["rules"]["adam"] | {"state": {"vector": {"width": size}}}
        manifest["methods"]["wachter"] = clarity | {
            "rules": {"adam": in_pixels},
            "default_rule": "adam",
        }

    bundle, images = edited_bundle(FORMAT_1, tmp_path / "bundle", edit), shapes(3)[0]
    assert all(warned(cfx.load(bundle).explain_batch(images), "35% of held-out images"))
    assert not any(warned(cfx.load(FORMAT_1).explain_batch(images), "held-out"))
    clarity, wachter = read_manifest(bundle)[1].methods.values()
    assert (clarity.compared_with, [*clarity.warning_outputs]) == (
        "reconstruction",
        ["poor_reconstruction"],
    )
    assert (wachter.compared_with, wachter.warning_outputs, wachter.warnings) == ("input", {}, ())


def test_an_edit_warns_of_an_ensemble_near_chance_that_is_its_only_classifier(tmp_path):
    images = shapes(120, 8, 8)[0]
    labels = np.random.default_rng(0).integers(0, 2, len(images)).tolist()
    train_clarity((images, labels), tmp_path / "run", epochs=1)
    cfx_export.export(tmp_path / "run", tmp_path / "bundle", methods=["edit"])
    stored = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
    assert stored["methods"]["edit"]["caution_codes"] == ["near_chance"]
    assert "near_chance" in cfx.load(tmp_path / "bundle").explain(images[0]).warning_codes


@pytest.mark.parametrize("share", ["accuracy", "ensemble_agreement"])
def test_a_stored_bundles_warnings_get_their_codes(mnist_bundle, digits, tmp_path, share):
    def edit(manifest):
        manifest["quality"] = {share: 0.1}
        manifest["methods"]["clarity"]["cautions"] = ["the model that guides clarity is poor"]

    explainer = cfx.load(edited_bundle(mnist_bundle, tmp_path / "bundle", edit))
    inverted = explainer.explain(255 - digits[3], method="clarity")
    assert inverted.warning_codes == ("near_chance", "poor_reconstruction")
    edited = explainer.explain(digits[3], method="edit")
    assert edited.warning_codes == ("near_chance",) * (share == "accuracy")
