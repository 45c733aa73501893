"""The sentences of a finding of the whole picture, and the augmentation that it advises."""

import math

from cfx_runtime.adjustments.controls import in_words
from cfx_runtime.auditing.schema import Adjustment, Trial
from cfx_runtime.auditing.wording import counted

# An augmentation must reach well past the gap, or the look would still tell the classes apart.
_TIMES_THE_GAP, _MOST_PAST_THE_GAP = 2, 0.3

_JITTER = """\
from torchvision.transforms import v2

augment = v2.ColorJitter({control}=({low:.2f}, {high:.2f}))
"""
_WHITE_BALANCE = """\
import torch

def augment(image):
    gains = torch.empty(3, 1, 1).uniform_(-{reach:.2f}, {reach:.2f}).exp()
    return (image * gains).clamp(0, 1)
"""
_FOCUS = """\
from torchvision.transforms import v2

blur = v2.GaussianBlur({side}, sigma=(0.3, {sigma:.1f}))
sharpen = v2.RandomAdjustSharpness({factor:.1f}, p=1)
augment = v2.RandomApply([v2.RandomChoice([blur, sharpen])], p=0.8)
"""
_VIGNETTE = """\
import torch

def augment(image):
    y, x = (torch.linspace(-1, 1, side) ** 2 for side in image.shape[-2:])
    distance = (y[:, None] + x) / 2 - 1 / 3
    return (image * (distance * torch.empty(1).uniform_(-{reach:.2f}, {reach:.2f})).exp()).clamp(0, 1)
"""  # noqa: E501


def sentence(adjustment: Adjustment) -> str:
    return (
        f"The model relies on the whole picture's {adjustment['control']} to predict "
        f"{adjustment['predicted']}, whose training images are {_look(adjustment)} than the others"
    )


def advice(adjustment: Adjustment) -> str:
    control, predicted = adjustment["control"], adjustment["predicted"]
    return (
        f"Check whether the images of {predicted} came from another camera, site or lighting. If "
        f"{control} should not count, train again with it varied at random in every class, as the "
        "code does. Call its augment on each training image, as a tensor from 0 to 1 at the "
        "model's size, before normalising. Better still, add images of every class from each "
        "source."
    )


def proofs(adjustment: Adjustment) -> list[str]:
    """Of the tests that were run."""
    sentences, shifted, undone = [], adjustment["shifted"], adjustment["undone"]
    if shifted:
        sentences.append(
            f"Making {counted(shifted['tried'], 'image')} of other classes {_look(adjustment)} "
            f"flips {shifted['flipped']} of them to {adjustment['predicted']}, while the opposite "
            f"change flips {shifted['control']}."
        )
    if undone:
        sentences.append(
            f"Taking that look out of {counted(undone['tried'], 'wrongly predicted image')} "
            f"corrects {undone['flipped']} of them, while adding more corrects {undone['control']}."
        )
    return sentences


def growth(adjustment: Adjustment, before: Trial | None, now: Trial) -> str:
    earlier = "the baseline's training images did not differ in that way"
    if before:
        earlier = f"the baseline's test flipped {before['flipped']} of {before['tried']}"
    return (
        f"The model depends more on {adjustment['control']}: {now['flipped']} of "
        f"{counted(now['tried'], 'image')} flip to {adjustment['predicted']} when made "
        f"{_look(adjustment)}, where {earlier}"
    )


def augmentation(control: str, amount: float) -> str:
    """Python that defines `augment`, for one image [C, H, W] in 0..1."""
    reach = max(min(_TIMES_THE_GAP * abs(amount), abs(amount) + _MOST_PAST_THE_GAP), 0.01)
    if control in ("warmth", "tint"):
        return _WHITE_BALANCE.format(reach=reach)
    if control == "vignette":
        return _VIGNETTE.format(reach=reach)
    if control == "sharpness":
        sigma = 0.5 + 1.5 * reach
        return _FOCUS.format(side=2 * math.ceil(2 * sigma) + 1, sigma=sigma, factor=1 + 4 * reach)
    return _JITTER.format(control=control, low=math.exp(-reach), high=math.exp(reach))


def _look(adjustment: Adjustment) -> str:
    return in_words(adjustment["control"], adjustment["amount"])
