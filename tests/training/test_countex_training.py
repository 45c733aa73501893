import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import cfx_runtime as cfx
import cfx_training
from cfx_training.countex import library
from cfx_training.countex.clip import load_clip
from cfx_training.countex.concepts import Concept, Prompts, read_concepts
from cfx_training.countex.projectors import fit_projectors, nmse
from cfx_training.countex.stored import CountexRun, Vocabulary
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run
from tests.shapes import shapes, write_class_folders
from tests.tiny_clip import CONCEPTS


@pytest.fixture
def train(tiny, tmp_path):
    def run(data=None, classifier=None, **settings):
        settings = {"clip": tiny.clip, "concepts": CONCEPTS, "subject": "shape"} | settings
        model = classifier or tiny.described()
        cfx_training.train_countex(data or shapes(60), tmp_path / "run", model, **settings)
        return read_run(tmp_path / "run")

    return run


def test_a_direction_is_a_prompt_less_the_neutral_one(tiny):
    run = CountexRun.read(read_run(tiny.countex_run))
    with torch.no_grad():
        red, neutral = load_clip(tiny.clip).encode_text(
            ["A photo of a red shape", "A photo of a shape"]
        )
    torch.testing.assert_close(run.bank[0], functional.normalize(red - neutral, dim=0))


def test_templates_go_by_category():
    prompts = Prompts(templates={"part": "it has {}"})
    assert prompts.of(Concept("wood", "material")) == "A photo of an object made of wood"
    assert prompts.of(Concept("orange")) == "A photo of an orange object"
    assert prompts.of(Concept("long_tail", "part")) == "it has long tail"
    with pytest.raises(cfx.Error, match="did you mean 'texture'"):
        prompts.of(Concept("x", "textur"))


def test_duplicates_are_merged(tmp_path, data_folder):
    (file := tmp_path / "concepts.txt").write_text("\ufeffRed\r\n\r\n red \nlong tail\nLong_Tail\n")
    assert read_concepts(file) == [Concept("Red"), Concept("long tail")]
    for name, text in (("pasted.txt", "red"), ("pasted.csv", "name,category\nred,")):
        (file := tmp_path / name).write_text(f"```\n{text}\n```\n")
        assert read_concepts(file) == [Concept("red")]
    assert len(read_concepts(data_folder / "concepts" / "broden.csv")) == 1153


def test_the_library_has_hundreds_of_concepts_with_templates():
    concepts = library.domain_concepts(list(library.read_library()))
    assert len({Prompts().of(concept) for concept in concepts}) == len(concepts) > 300


@pytest.mark.parametrize("kind", ["ridge", "mlp"])
def test_projectors_learn_a_map_that_exists(kind):
    torch.manual_seed(0)
    features = torch.randn(300, 6) * 5 + 2
    embeddings = features @ torch.randn(6, 9) + 1
    g_proj, g_inv = fit_projectors(kind, features[:250], embeddings[:250], seed=0)
    assert nmse(g_proj(features[250:]), embeddings[250:]).mean() < 0.02
    assert nmse(g_inv(embeddings[250:]), features[250:]).mean() < 0.05


def test_a_concept_is_added_with_no_images(tiny, tmp_path):
    cfx_training.add_concepts(tiny.countex_run, ["RED", "round"], out=tmp_path / "more")
    before, after = (
        CountexRun.read(read_run(run)) for run in (tiny.countex_run, tmp_path / "more")
    )
    assert after.concepts == (*CONCEPTS, "round")
    torch.testing.assert_close(after.bank[:-1], before.bank)


def test_the_cache_goes_by_content_and_a_bad_image_is_skipped(train, tmp_path, caplog):
    files = write_class_folders(tmp_path / "data", *shapes(60, seed=11))
    files[0].write_text("junk")
    train(tmp_path / "data")
    assert f"skipped: cannot read {files[0]}" in caplog.text
    files[1].rename(files[1].with_name("renamed.png"))
    write_class_folders(tmp_path / "data", *shapes(1, seed=12))
    caplog.clear()
    first = train(tmp_path / "data", concepts=None)
    # The images that tell the domain are embedded first, and the rest after them.
    counts = re.findall(r"CLIP: (\d+) cached, (\d+) to embed", caplog.text)
    assert np.array(counts, int).sum(0).tolist() == [59, 1]
    assert len(Vocabulary.read(first)[0].concepts) > 17


def test_precomputed_features_serve_only_the_model_that_made_them(train, tiny, tmp_path, caplog):
    images, labels = shapes(60, seed=13)
    names = [
        f"{file.parent.name}/{file.name}"
        for file in write_class_folders(tmp_path / "data", images, labels)
    ]
    features = tiny.cnn[:3](to_unit(torch.tensor(images))).numpy()
    np.savez(tmp_path / "f.npz", files=names, stale=features[::-1], fresh=features.astype("f2"))
    train(tmp_path / "data", features=tmp_path / "f.npz")
    notes = caplog.text
    assert "classifier: 60 from 'fresh'" in notes
    assert "CLIP: no array" in notes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"concepts": []}, "holds no concepts"),
        ({"concepts": ["very " * 30]}, "tokens, and this CLIP reads 24"),
        ({"data": shapes(9)}, "too few"),
        ({"classifier": "timm:no_such_model"}, "cannot load or download"),
        ({"clip": "open_clip:ViT-B-32"}, "names no weights"),
        ({"templates": "no place"}, "has no {}"),
        ({"data": (shapes(60)[0], None), "fit_head": True}, "no labels"),
        ({"keys": {"split": "neck"}}, "unknown layer 'neck'; split at one of .*stem.*pool"),
        ({"keys": {"classes": ["a", "b"]}}, "has 3 classes, but 2 are named"),
        ({"keys": {"output": "probabilities"}}, "go outside 0..1"),
        ({"keys": {"maen": 0.5}}, "did you mean 'mean'"),
    ],
)
def test_bad_input_is_refused_before_any_image_is_embedded(train, tiny, caplog, settings, message):
    settings = {"classifier": tiny.described(**settings.get("keys", {}))} | settings
    settings.pop("keys", None)
    with pytest.raises(cfx.Error, match=message):
        train(**settings)
    assert "to embed" not in caplog.text
