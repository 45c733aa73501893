"""Where pipelines read a picture in different ways, cfx follows the stated one, or asks."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.datasets.labels import NO_LABELLING
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.user_model.loading.specs import classifier_and_data
from tests.profiles import tagged
from tests.small_models import balanced_model, blotches, described, saved

RGBA = (np.stack([blotches(16, seed=seed) for seed in range(4)], 3) * 255).astype(np.uint8)
MODEL = balanced_model(torch.tensor(RGBA[..., :3]).permute(0, 3, 1, 2) / 255)
TURNED = Image.Exif()
TURNED[0x0112] = 6


def png(image, **options):
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def see_through_files():
    image = Image.fromarray(RGBA[0])
    colour = tuple(RGBA[0, 0, 0, :3].tolist())
    palette = png(image.convert("RGB").quantize(9), transparency=0)
    return (
        png(image),
        png(image.convert("LA")),
        palette,
        png(image.convert("RGB"), transparency=colour),
    )


def test_transparency_is_read_as_stated_or_refused():
    for file in see_through_files():
        image = Image.open(io.BytesIO(file))
        dropped = Preprocessing(24, 24, 3, transparency="drop").apply(file)
        assert np.array_equal(dropped, image.convert("RGB"))
        opacity = np.asarray(image.convert("RGBA"))[..., 3:] / 255
        for name, level in (("white", 255), ("black", 0)):
            blended = Preprocessing(24, 24, 3, transparency=name).apply(file)
            assert np.abs(blended - dropped * opacity - level * (1 - opacity)).max() <= 1
    deep = png(Image.fromarray(np.eye(24, dtype=np.uint16) * 65535), transparency=0)
    for source in (*see_through_files(), RGBA[0], deep):
        with pytest.raises(cfx.Error, match='set transparency = "drop"'):
            Preprocessing(24, 24, 3, transparency=None).apply(source)


def test_an_opaque_upright_picture_needs_no_key():
    silent, colours = Preprocessing(24, 24, 3, exif=None, transparency=None), RGBA[0, ..., :3]
    for file in (png(Image.fromarray(colours).convert("RGBA")), tagged(colours, None, 1)):
        assert np.array_equal(silent.apply(file), colours)
    for orientation in range(2, 9):
        with pytest.raises(cfx.Error, match='set exif = "ignore"'):
            silent.apply(tagged(colours, None, orientation))


@pytest.mark.parametrize(
    ("key", "odd_file"),
    [
        ("exif", png(Image.fromarray(RGBA[0, ..., :3]), exif=TURNED)),
        ("transparency", png(Image.fromarray(RGBA[0]))),
    ],
    ids=["exif", "transparency"],
)
def test_one_such_training_file_makes_the_build_ask(tmp_path, key, odd_file):
    saved(tmp_path / "data", RGBA[..., :3])[9].write_bytes(odd_file)
    with pytest.raises(cfx.Error, match=f"009.png .* set {key} = "):
        cfx_export.build(tmp_path / "data", tmp_path / "bundle", described(MODEL))


def test_with_both_keys_the_bundle_is_a_pillow_pipeline(tmp_path):
    files = saved(tmp_path / "data", RGBA, exif=TURNED)
    spec = described(MODEL, exif="ignore", transparency="Drop")
    cfx_export.build(tmp_path / "data", tmp_path / "bundle", spec)
    theirs = torch.tensor(np.array([Image.open(file).convert("RGB") for file in files]))
    expected = MODEL(theirs.permute(0, 3, 1, 2) / 255).softmax(1)
    assert np.allclose(cfx.load(tmp_path / "bundle").predict(files), expected, atol=1e-3)


def test_training_arrays_of_the_models_size_need_the_key():
    crops = RGBA[..., :3]

    def first_input(**keys):
        spec = described(MODEL, resize=30, **keys)
        classifier, data = classifier_and_data(spec, (crops, None), NO_LABELLING)
        return classifier.preprocessing.apply(data.train.images[0])

    with pytest.raises(cfx.Error, match="set preprocessed to true"):
        first_input()
    assert np.array_equal(first_input(preprocessed=True), crops[0])
    enlarged = Image.fromarray(crops[0]).resize((30, 30), Image.Resampling.BILINEAR)
    assert np.array_equal(first_input(preprocessed=False), enlarged.crop((3, 3, 27, 27)))
