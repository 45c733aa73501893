"""The warnings of the methods. Training, the export and the lift from format 1 share them."""

from collections.abc import Mapping

_CHOOSE_EDIT = "choose the method edit (export the run again if the bundle lacks it)"
POOR_RECONSTRUCTION = (
    "this image is unlike the training images: cfx cannot reconstruct it (error {value}, limit "
    "{limit}), so the answer may not resemble it; check that its colours, background and framing "
    "are like theirs"
)
RECONSTRUCTION_HAS_TARGET = (
    "merely redrawing this image gave the target, before the search began: what decides its class "
    "was lost in the reconstruction, so the difference does not show it; to keep the image's own "
    f"pixels, {_CHOOSE_EDIT}"
)
UNFAMILIAR = (
    "this image is unlike the training images (it lies {value} times as far from them as the "
    "limit), so neither its class nor these words may mean much; check that it is the kind of "
    "image that the model was made for"
)
WITHOUT_EVIDENCE = (
    "the search had to use {concepts} without evidence from this image or the target's training "
    "images, so that part of the answer may not be true of the image; add concepts that tell the "
    "two classes apart, with cfx-train add-concepts"
)
NOT_GROUNDED = (
    "a run of format 1 gives no grounded answers and no maps; to get them, repeat cfx-train "
    "countex with --reuse and that run, and export the new one"
)


def is_near_chance(share: float, chance: float) -> bool:
    """`chance` is the share that always giving the commonest answer gets right."""
    return share < min(2 * chance, chance + (1 - chance) / 3)


def ensemble_cautions(quality: Mapping[str, float], classes: int) -> tuple[str, ...]:
    """From a Clarity run's quality. Runs of format 1 did not record `chance`."""
    share = quality.get("ensemble_agreement", quality.get("accuracy", 1))
    if not is_near_chance(share, chance := quality.get("chance", 1 / classes)):
        return ()
    if "ensemble_agreement" in quality:
        does, advice = "agrees with your classifier on", f"to follow yours, {_CHOOSE_EDIT}"
    else:
        does, advice = "gets right", "train on more images, or with a --classifier of your own"
    return (
        f"the model that guides clarity {does} {share:.0%} of held-out images, and guessing gives "
        f"{chance:.0%}, so clarity's pictures do not show what decides the class; {advice}",
    )
