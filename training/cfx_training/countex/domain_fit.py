"""Whether CLIP knows the field of a set of images, so that its words can mean something."""

import logging
from collections.abc import Iterable

from torch import Tensor

from cfx_runtime.errors import InputError
from cfx_runtime.warning_codes import UNKNOWN_DOMAIN
from cfx_training.countex.clip import OPENAI_CLIP, SIGLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.library import cue_prompts

log = logging.getLogger(__name__)

# Each lies halfway between that CLIP's fit for the magnetic tiles and for the animals.
_MEASURED_LIMITS = {SIGLIP: 2.5, OPENAI_CLIP: 2.55}
# These name the same weights.
_MEASURED_LIMITS |= dict.fromkeys(
    ("open_clip:ViT-B-32/openai", "hf:openai/clip-vit-base-patch32"), _MEASURED_LIMITS[OPENAI_CLIP]
)
_UNMEASURED_LIMIT = 2.5
# Enough to know the median to about 0.05, and few enough to refuse a large data set early.
_IMAGES_TO_JUDGE = 128


def least_fit(clip: str) -> float:
    return _MEASURED_LIMITS.get(clip, _UNMEASURED_LIMIT)


def sample_to_judge(digests: Iterable[str]) -> list[str]:
    """Digests sort at random, and the same however the files are named or ordered."""
    return sorted(set(digests))[:_IMAGES_TO_JUDGE]


def domain_fit(space: ClipSpace, images: Tensor) -> float:
    """How far the median image's best cue stands above all cues, in their standard deviations.

    That is free of each CLIP's own scale. The best of as many random numbers has about 2.2.
    """
    cosines = images @ space.of_prompts([*cue_prompts()]).T
    return float(((cosines.amax(1) - cosines.mean(1)) / cosines.std(1, correction=0)).median())


def checked_fit(space: ClipSpace, images: Tensor, has_concepts: bool) -> float:
    """A poor fit is a warning, unless cfx would have to choose the words and knows the limit."""
    fit, needed = domain_fit(space, images), least_fit(space.spec)
    log.info(f"the images fit the library's domains at {fit:.2f}, where {needed} is needed")
    if fit >= needed:
        return fit
    if not has_concepts and space.spec in _MEASURED_LIMITS:
        raise InputError(
            f"cfx will not choose words for these images: they fit no domain that it has words "
            f"for (their fit is {fit:.2f}, and {needed} is needed), so the words would mislead. "
            "The methods patch and adjust need no words, and cfx build without --words gives both. "
            "To have words anyway, name a domain with --domain, or list your own with --concepts"
        )
    log.warning(f"warning: {UNKNOWN_DOMAIN.message}")
    return fit
