"""Every kind of layer that the differentiator supports, for pictures of any size."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 4


class Apply(nn.Module):
    def __init__(self, function, *inner):
        super().__init__()
        self.function, self.inner = function, nn.ModuleList(inner)

    def forward(self, x):
        return self.function(x, *self.inner)


def on_tokens(layer):
    def apply(x, inner):
        return inner(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape)

    return Apply(apply, layer)


def batch_norm():
    layer = nn.BatchNorm2d(WIDTH)
    layer.running_mean.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def conv(*arguments, **settings):
    return nn.Conv2d(WIDTH, WIDTH, *arguments, **settings)


def squeeze_and_excite(x, gate):
    return x * gate(x.mean((2, 3), keepdim=True) + x.amax((2, 3), keepdim=True)).sigmoid()


# Those that keep the size of the picture.
ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU),
    *(nn.Mish, nn.Sigmoid, nn.Tanh, nn.Softplus, nn.Softsign, nn.Hardswish, nn.Hardsigmoid),
    *(nn.Hardtanh, nn.LogSigmoid, lambda: nn.GELU("tanh"), nn.Softmax2d, lambda: nn.LogSoftmax(1)),
    lambda: nn.CELU(0.7),
]
BLOCKS = [
    batch_norm,
    lambda: nn.GroupNorm(2, WIDTH),
    lambda: nn.InstanceNorm2d(WIDTH, affine=True),
    lambda: on_tokens(nn.LayerNorm(WIDTH)),
    lambda: on_tokens(nn.RMSNorm(WIDTH)),
    lambda: on_tokens(nn.Linear(WIDTH, WIDTH)),
    lambda: on_tokens(nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True)),
    lambda: conv(3, padding=1, groups=2),
    lambda: conv(4, padding="same"),
    lambda: conv(3, padding=2, dilation=2, groups=WIDTH),
    lambda: conv(3, padding=1, padding_mode="reflect"),
    lambda: conv(3, padding=1, padding_mode="replicate"),
    lambda: Apply(lambda x, inner: x + inner(x), conv(3, padding=1)),
    lambda: Apply(squeeze_and_excite, conv(1)),
    lambda: Apply(lambda x: torch.cat(x.chunk(2, 1)[::-1], 1).flip(3).roll(1, 2)),
    lambda: Apply(functional.normalize),
]
SHRINKING = [
    lambda: conv(3, stride=2, padding=1),
    lambda: conv((2, 3), stride=(2, 1), groups=2),
    lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 1, 2)), conv(3, stride=2)),
    lambda: nn.MaxPool2d(2),
    lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    lambda: nn.AvgPool2d(2, ceil_mode=True),
    lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    lambda: nn.AdaptiveAvgPool2d((5, 4)),
    lambda: nn.Sequential(nn.Upsample((8, 8)), nn.AdaptiveMaxPool2d(4)),
    lambda: Apply(lambda x: x[:, :, ::2, 1:]),
]
GROWING = [
    lambda: nn.ConvTranspose2d(WIDTH, WIDTH, 4, 2, 1),
    lambda: nn.ConvTranspose2d(WIDTH, WIDTH, 3, 2, 1, output_padding=1, groups=2),
    lambda: nn.Upsample(scale_factor=2),
    lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"),
    lambda: nn.Upsample((11, 13), mode="bicubic", align_corners=True),
    lambda: nn.Sequential(nn.Conv2d(WIDTH, 4 * WIDTH, 1), nn.PixelShuffle(2)),
    lambda: nn.ZeroPad2d((1, 2, 3, 4)),
]


def random_stacks(count, random):
    """Between them, the stacks hold every layer, each in a random place."""
    kinds = [ACTIVATIONS, BLOCKS, SHRINKING, GROWING]
    hands = [[kind[i] for i in random.permutation(len(kind))] for kind in kinds]
    for index in range(count):
        activations, blocks, shrinking, growing = (hand[index::count] for hand in hands)
        groups = [[lambda: conv(1), make] for make in activations] + [[make] for make in blocks]
        # Growing first keeps the picture large enough for the layer that shrinks it.
        groups += [[*growing[i : i + 1], make] for i, make in enumerate(shrinking)]
        yield [make for i in random.permutation(len(groups)) for make in groups[i]]
