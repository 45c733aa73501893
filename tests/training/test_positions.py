"""The last feature map or tokens of a graph."""

import numpy as np
import pytest
import timm
import torch
from torch import nn

from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.onnx_graphs.positions import (
    by_fineness,
    feature_maps,
    only_positions,
    with_positions,
)
from cfx_training.user_model.storing.stored_networks import StoredNetwork

HEIGHT, WIDTH = 24, 36


class Tokens(nn.Module):
    """It has as many channels as tokens, so that their numbers do not tell the axes apart."""

    def __init__(self):
        super().__init__()
        self.patches, self.mix = nn.Conv2d(3, 7, 12, 12), nn.Linear(7, 7)
        self.first = nn.Parameter(torch.rand(1, 1, 7))

    def tokens(self, images):
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.first.expand(images.shape[0], 1, 7), patches], 1)
        return self.mix(tokens + tokens.mean(1, keepdim=True))

    def forward(self, images):
        return self.tokens(images)[:, 0]


def positions_of(module, images):
    graph = with_positions(
        StoredNetwork.of(module.eval(), (3, HEIGHT, WIDTH)).onnx.model, HEIGHT, WIDTH
    )
    return graph and OnnxModule(only_positions(graph))(images).numpy()


@pytest.fixture
def images():
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch.rand(2, 3, HEIGHT, WIDTH)


def test_tokens_lose_the_class_token_and_become_a_grid(images):
    expected = (model := Tokens()).tokens(images)[:, 1:].transpose(1, 2).reshape(2, 7, 2, 3)
    assert positions_of(model, images) == pytest.approx(expected.numpy(), abs=1e-5)


def test_a_fine_map_before_dense_layers_is_averaged_down(images):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 22 * 34, 5))
    expected = nn.functional.avg_pool2d(model[:2](images), (2, 4), (2, 3))
    assert np.allclose(positions_of(model, images), expected, atol=1e-5)


def test_dense_layers_alone_have_no_positions(images):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * HEIGHT * WIDTH, 24), nn.ReLU())
    assert positions_of(model, images) is None


def test_places_are_sought_before_a_mixer_has_mixed_them():
    mixer = timm.models.MlpMixer(3, 32, patch_size=8, num_blocks=2, embed_dim=32).eval()
    maps = feature_maps(StoredNetwork.of(mixer, (3, 32, 32)).onnx.model, 32, 32)
    assert [(each.grid, each.mixed) for each in maps] == [((4, 4), x) for x in (False, True, True)]
    assert by_fineness(maps, 32, 32)[0] == maps[0]


class Registers(nn.Module):
    """Patches of any shape and overlap, between tokens that stand for no place."""

    def __init__(self, patch, stride, before, after):
        super().__init__()
        self.patch, self.mix = patch, nn.Linear(5, 5)
        self.cut = nn.Conv2d(3, 5, patch, stride) if stride else nn.Linear(3 * np.prod(patch), 5)
        self.before, self.after = (nn.Parameter(torch.rand(1, n, 5)) for n in (before, after))

    def patches(self, images):
        if isinstance(self.cut, nn.Conv2d):
            return self.cut(images).permute(0, 2, 3, 1)
        (tall, wide), (rows, columns) = self.patch, np.array([HEIGHT, WIDTH]) // self.patch
        cut = images.reshape(-1, 3, int(rows), tall, int(columns), wide)
        return self.cut(cut.permute(0, 2, 4, 1, 3, 5).flatten(3))

    def tokens(self, images):
        before, after = (x.expand(images.shape[0], -1, -1) for x in (self.before, self.after))
        parts = [before, self.patches(images).flatten(1, 2), after]
        tokens = torch.cat([part for part in parts if part.shape[1]], 1)
        return self.mix(tokens + tokens.mean(1, keepdim=True))

    def forward(self, images):
        return self.tokens(images).mean(1)


@pytest.mark.parametrize(
    ("patch", "stride", "before", "after"),
    [
        ((12, 12), 12, 6, 0),  # As many tokens as a grid of 3 by 4.
        ((6, 6), 6, 17, 0),
        ((6, 6), 6, 1, 4),
        ((8, 8), 5, 1, 0),
        ((4, 9), (4, 9), 0, 0),  # 6 by 4, on a wide picture.
        ((4, 9), None, 2, 0),
    ],
)
def test_the_grid_is_read_from_the_graph_and_not_from_the_count(
    images, patch, stride, before, after
):
    model = Registers(patch, stride, before, after)
    _, rows, columns, _ = model.patches(images).shape
    patches = model.tokens(images)[:, before : before + rows * columns]
    expected = patches.transpose(1, 2).reshape(2, 5, rows, columns).numpy()
    assert positions_of(model, images) == pytest.approx(expected, abs=1e-5)


def test_a_real_vit_with_registers_on_a_wide_input():
    sizes = {"patch_size": 8, "embed_dim": 12, "depth": 1, "num_heads": 1, "reg_tokens": 4}
    vit = timm.models.VisionTransformer((16, 64), num_classes=2, **sizes).eval()
    maps = feature_maps(StoredNetwork.of(vit, (3, 16, 64)).onnx.model, 16, 64)
    assert {each.grid for each in maps} == {(2, 8)}
    assert maps[-1].span == (5, 21)
