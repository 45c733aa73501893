"""The paper's CLIP, with its published weights, on real photographs."""

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from cfx_runtime.inputs.images import Reading
from cfx_training.countex.clip import OPENAI_CLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.domain_fit import checked_fit
from cfx_training.countex.library import domains_seen

ANIMALS = ("giant+panda", "zebra", "dolphin", "elephant")


@pytest.fixture(scope="module")
def space(hub):
    hub("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
    return ClipSpace(OPENAI_CLIP)


def embedded(space, files):
    return torch.stack([*space.of_images({str(x): x for x in files}, (), Reading()).values()])


@torch.no_grad()
def test_it_sees_what_open_clips_own_transform_shows_it(space, data_folder):
    files = [min((data_folder / "animals" / "val" / name).iterdir()) for name in ANIMALS]
    model, images = space.clip.model, embedded(space, files)
    transform = open_clip.image_transform(224, is_train=False)
    given = torch.stack([transform(Image.open(file)) for file in files])
    torch.testing.assert_close(images, model.encode_image(given, normalize=True), atol=2e-3, rtol=0)
    prompts = space.of_prompts([f"a photo of a {name.replace('+', ' ')}" for name in ANIMALS])
    assert (images @ prompts.T).argmax(1).tolist() == [0, 1, 2, 3]


def test_it_has_words_for_birds_and_none_for_scans(space, data_folder):
    def some(name):
        files = sorted((data_folder / name / "train").glob("*/*"))
        return embedded(space, np.random.default_rng(0).choice(files, 9, replace=False))

    birds = some("birds")
    assert checked_fit(space, birds, has_concepts=False) > 2.6
    assert domains_seen(space, birds) == ["birds"]
    with pytest.raises(ValueError, match="will not choose words"):
        checked_fit(space, some("ultrasound"), has_concepts=False)
