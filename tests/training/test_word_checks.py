"""What tells a user whether the words can be trusted: the warning, and the sheet."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_export.assembly import assemble
from cfx_export.exporting import plan_run
from cfx_export.search.plans import Choices
from cfx_runtime.explainer import open_explainer
from cfx_runtime.inputs.images import Reading
from cfx_training.countex import clip_space, domain_fit, library
from cfx_training.countex.clip import OPENAI_CLIP, SIGLIP
from cfx_training.countex.stored import CountexRun
from cfx_training.countex.word_sheet import word_sheet
from cfx_training.data.data_sets import fingerprint
from cfx_training.runs import read_run
from tests.commands import cfx_command, refusal
from tests.shapes import shapes, write_class_folders
from tests.tiny_clip import CONCEPTS

WARNING = "these words may not mean what they say"


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (5, 0.1)])
def test_images_fit_if_one_cue_stands_out_whatever_the_clips_scale(offset, scale):
    torch.manual_seed(0)
    cues, noise = torch.randn(len(library.cue_prompts()), 256), torch.randn(300, 256)
    known = zip(library.cue_prompts(), functional.normalize(cues * scale + offset), strict=True)
    space = clip_space.ClipSpace("not loaded", known={fingerprint(x): y for x, y in known})
    foreign, familiar = (noise + share * cues[3] for share in (0, 0.4))
    fits = [domain_fit.domain_fit(space, x - x.mean(1, keepdim=True)) for x in (foreign, familiar)]
    assert fits[0] < domain_fit.least_fit(space.spec) < fits[1]


@pytest.mark.parametrize("fit", [2.4, 2.6])
def test_training_warns_and_records_it(tiny, tmp_path, monkeypatch, caplog, fit):
    earlier = tiny.countex_run  # Other tests share it, so it is trained before the patch.
    caplog.clear()
    monkeypatch.setattr(domain_fit, "domain_fit", lambda *_: fit)
    cfx_training.train_countex(shapes(40), tmp_path, tiny.described(), reuse=earlier)
    recorded = CountexRun.read(read_run(tmp_path)).warnings
    assert (WARNING in caplog.text, bool(recorded)) == (fit < 2.5, fit < 2.5)


@pytest.mark.parametrize(("clip", "warns"), [(SIGLIP, False), (OPENAI_CLIP, True)])
def test_a_stored_fit_is_held_to_the_limit_of_its_own_clip(tiny, clip, warns):
    run = read_run(tiny.countex_run)
    run.index.model["domain_fit"] = 2.52
    run.index.model["vocabulary"]["clip"] = clip
    assert bool(CountexRun.read(run).warnings) == warns


@pytest.fixture
def embedded_by_a_poor_fit(tiny, monkeypatch):
    """Any CLIP loads as the tiny one, and fits no domain. It lists each batch of images."""
    batches, clip = [], clip_space.load_clip(tiny.clip)
    clip.image_encoder.network.register_forward_hook(lambda _, x, y: batches.append(len(y)))
    monkeypatch.setattr(clip_space, "load_clip", lambda _: clip)
    monkeypatch.setattr(domain_fit, "domain_fit", lambda *_: 2.1)
    return batches


def test_a_measured_clip_refuses_to_choose_words_after_a_sample(
    tiny, tmp_path, monkeypatch, embedded_by_a_poor_fit
):
    monkeypatch.setenv("CFX_CACHE", str(tmp_path / "cache"))
    with pytest.raises(ValueError, match=r"2\.10.*patch and adjust.*--domain.*--concepts"):
        cfx_export.build(shapes(400), tmp_path / "bundle", tiny.described(), words=True)
    assert sum(embedded_by_a_poor_fit) == 128
    assert not (tmp_path / "bundle").exists()


@pytest.mark.usefixtures("embedded_by_a_poor_fit")
@pytest.mark.parametrize(
    "settings", [{"concepts": CONCEPTS}, {"domains": ["goods"]}, {"clip": "hf:unmeasured"}]
)
def test_the_users_own_words_or_clip_get_only_the_warning(tiny, tmp_path, settings):
    cfx_training.train_countex(shapes(40), tmp_path, tiny.described(), **settings)
    assert [x.code for x in CountexRun.read(read_run(tmp_path)).warnings] == ["unknown_domain"]


def test_a_build_hands_its_domains_to_training(tmp_path):
    flags = ("build", tmp_path, "--classifier", "linear", "--out", tmp_path / "bundle")
    assert "add --words" in refusal(cfx_command(*flags, "--domain", "birds"))
    assert "'birds'" in refusal(cfx_command(*flags, "--words", "--domain", "brids"))


@torch.no_grad()
def test_a_poor_fit_warns_in_each_answer_and_the_report(tiny, tmp_path):
    run, (images, labels) = read_run(tiny.countex_run), shapes(6)
    run.index.model["domain_fit"] = 2.1
    plan = plan_run(run, Choices())
    assert not plan.methods["cce"]().warnings  # Its concepts come from the user's examples.
    bundle = assemble(plan, {"countex": plan.methods["countex"]()}, run.index)
    explainer = open_explainer(bundle, "cpu")
    assert all("unknown_domain" in x.warning_codes for x in explainer.explain_batch(images, 0))
    write_class_folders(tmp_path / "data", images, labels)
    cfx.audit(explainer, tmp_path / "data", tmp_path / "audit")
    assert WARNING[1:] in (tmp_path / "audit" / "report.html").read_text()


def test_only_a_bundle_that_holds_pictures_anyway_has_the_sheet(tiny):
    assert all(f"<h2>{x}</h2>" in (tiny.countex_run / "words.html").read_text() for x in CONCEPTS)
    assert "words.html" not in json.loads((tiny.concepts / "manifest.json").read_text())["files"]


def test_the_sheet_shows_each_word_beside_its_extremes(browser, tmp_path):
    levels = np.random.default_rng(0).permutation(20) * 12
    images = [np.full((9, 9), level, np.uint8) for level in levels]
    projected, weight = torch.tensor(levels[:, None]).float(), torch.tensor([[1.0, -1]])
    words = ["bright", "<i>dark</i>"]
    sheet = word_sheet(words, projected, (weight, torch.zeros(2)), images, Reading())
    page = browser.new_page()
    page.set_content(sheet.decode())
    assert page.locator("h2").all_inner_texts() == words
    screen = Image.open(io.BytesIO(page.screenshot())).convert("L")
    boxes = [each.bounding_box() for each in page.locator("figure svg").all()]
    seen = [screen.getpixel((int(box["x"]) + 20, int(box["y"]) + 20)) for box in boxes]
    high, low = [228, 216, 204, 192], [0, 12, 24, 36]
    assert seen == pytest.approx(high + low + low + high, abs=3)


def test_building_and_training_load_the_same_clip(tiny, tmp_path, monkeypatch):
    def refuse(spec):
        raise LookupError(spec)

    monkeypatch.setattr(clip_space, "load_clip", refuse)
    with pytest.raises(LookupError, match=SIGLIP):
        cfx_export.build(shapes(40), tmp_path / "bundle", tiny.described(), words=True)
    with pytest.raises(LookupError, match=SIGLIP):
        cfx_training.train_countex(shapes(40), tmp_path / "run", tiny.described())
