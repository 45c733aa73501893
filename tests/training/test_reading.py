"""Training, its cache, `--expect` and the runtime read a file in the same way."""

import numpy as np
import pytest
import torch

import cfx_runtime as cfx
import cfx_training
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.countex.clip import load_clip
from cfx_training.countex.embeddings import ImageEmbedder, readable
from cfx_training.countex.stored import Vocabulary
from cfx_training.data.data_sets import Split
from cfx_training.runs import read_run
from cfx_training.user_model.loading.specs import load_classifier
from tests.profiles import from_adobe, tagged
from tests.shapes import shapes
from tests.tiny_clip import CONCEPTS


def test_only_a_model_that_cfx_trains_applies_profiles_unasked(tiny):
    bundles = (tiny.clarity, tiny.linear, tiny.users_model, tiny.concepts)
    said = [read_bundle(each).manifest.preprocessing.colour_profiles for each in bundles]
    assert said == ["apply", "apply", None, None]


def test_a_description_says_how_files_are_read(tiny):
    described = tiny.described(Colour_Profiles="Ignore", exif="ignore")
    assert load_classifier(described, None).preprocessing.reading[:2] == ("ignore", "ignore")
    with pytest.raises(cfx.Error, match="one of 'apply', 'ignore'"):
        load_classifier(tiny.described(exif=False), None)


def test_both_networks_embed_what_the_description_reads(tiny, tmp_path):
    images, labels = shapes(36)
    files = [*zip((tagged(image, orientation=3) for image in images), labels, strict=True)]
    settings = {"clip": tiny.clip, "concepts": CONCEPTS, "subject": "shape"}
    model = tiny.described(colour_profiles="apply", exif="ignore")
    cfx_training.train_countex(files, tmp_path, model, **settings)
    run = read_run(tmp_path)
    assert run.index.preprocessing.reading[:2] == ("apply", "ignore")
    pixels = np.array([run.index.preprocessing.apply(file) for file, _ in files])
    assert np.abs(pixels - from_adobe(images)).mean() < 0.5
    # Arrays have no tags, and their digests name the embeddings that the run keeps.
    digests = readable(Split(list(pixels), None), run.index.preprocessing.reading)[1]
    encoder = load_clip(tiny.clip).image_encoder
    expected = ImageEmbedder("", encoder.network, encoder.preprocessing, "")(pixels)
    known = Vocabulary.read(run)[1].known
    torch.testing.assert_close(
        torch.stack([known[x] for x in digests]), expected, atol=2e-3, rtol=0
    )


def test_precomputed_features_serve_only_the_files_that_they_read_alike(tmp_path):
    images, files = shapes(9)[0], [tmp_path / f"{index}.png" for index in range(9)]
    for index, file in enumerate(files):
        file.write_bytes(tagged(images[index]) if index == 1 else tagged(images[index], None))
    preprocessing = Preprocessing(14, 18, 3, colour_profiles="apply")
    embedder = ImageEmbedder("", torch.nn.Flatten(), preprocessing, "flatten")
    np.savez(tmp_path / "f.npz", files=[f.name for f in files], f=embedder(images).numpy() * 1.001)
    digests = readable(Split(files, None), preprocessing.reading)[1]
    found = embedder.all(dict(zip(digests, files, strict=True)), [tmp_path / "f.npz"], unit=False)
    assert torch.equal(found[digests[1]], embedder(files[1:2])[0])
    torch.testing.assert_close(found[digests[0]], embedder(files[:1])[0] * 1.001)


def test_training_reports_each_doubt_once(tmp_path, caplog):
    files = [tmp_path / f"{index}.png" for index in range(3)]
    for file, image in zip(files, shapes(3)[0], strict=True):
        file.write_bytes(tagged(image))
    preprocessing = Preprocessing(14, 18, 3)
    Split(files, None).read(preprocessing)
    readable(Split(files, None), preprocessing.reading)
    assert caplog.text.count(f"{files[0]} and 2 more: the image has a colour profile") == 2
