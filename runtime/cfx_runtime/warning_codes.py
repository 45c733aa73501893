"""Every warning that an answer can carry. Programs test its code, so only its text may change."""

from collections.abc import Mapping
from typing import NamedTuple


class CodedWarning(NamedTuple):
    """`text` says what is in doubt, and `advice` what to do about it."""

    code: str
    text: str
    advice: str = ""

    @property
    def message(self) -> str:
        """Both, as answers and bundles store them."""
        return f"{self.text}; {self.advice}" if self.advice else self.text

    def filled(self, **values: object) -> "CodedWarning":
        return self._replace(text=self.text.format(**values))


Warnings = tuple[CodedWarning, ...]

# Training writes it, to show what each word of a run means.
SHEET_FILE = "words.html"
_CHOOSE_EDIT = "choose the method edit (export the run again if the bundle lacks it)"

BLANK = CodedWarning(
    "blank",
    "the image is all one colour, so the answer says nothing about it",
    "check how it was made",
)
NEARLY_BLACK = CodedWarning(
    "nearly_black",
    "the image is nearly black, so the answer may say nothing about it",
    "if it is a mask of 0 and 1, or 12-bit data that was cut to 8 bits, scale it to the full range",
)
SEVERAL_PAGES = CodedWarning(
    "several_pages",
    "the file holds several pages or frames, and only the first was read",
    "to explain another, save it alone, or pass it as a PIL image",
)
PROFILE_IGNORED = CodedWarning(
    "profile_ignored",
    "the image has a colour profile far from sRGB, which was ignored, so the model saw other "
    "colours than a viewer shows",
    "convert it to sRGB, or set colour_profiles in the model's description to what production "
    'does: "apply" or "ignore"',
)
PROFILE_UNUSABLE = CodedWarning(
    "profile_unusable",
    "the image's colour profile is damaged or is for another kind of picture, so its colours were "
    "taken as sRGB",
    "save it again with the right profile",
)
POOR_RECONSTRUCTION = CodedWarning(
    "poor_reconstruction",
    "this image is unlike the training images: cfx cannot reconstruct it (error {value}, limit "
    "{limit}), so the answer may not resemble it",
    "check that its colours, background and framing are like theirs",
)
RECONSTRUCTION_HAS_TARGET = CodedWarning(
    "reconstruction_has_target",
    "merely redrawing this image gave the target, before the search began: what decides its class "
    "was lost in the reconstruction, so the difference does not show it",
    f"to keep the image's own pixels, {_CHOOSE_EDIT}",
)
OUT_OF_DISTRIBUTION = CodedWarning(
    "out_of_distribution",
    "this image is unlike the training images (it lies {value} times as far from them as the "
    "limit), so neither its class nor this answer may mean much",
    "check that it is the kind of image that the model was made for",
)
UNGROUNDED_CONCEPTS = CodedWarning(
    "ungrounded_concepts",
    "the search had to use {concepts} without evidence that this image differs from the target's "
    "training images in that way, so that part of the answer may mislead",
    "add concepts that tell the two classes apart, with cfx build --words --concepts, or with "
    "cfx-train add-concepts if you have a run",
)
UNKNOWN_DOMAIN = CodedWarning(
    "unknown_domain",
    "these words may not mean what they say: the training images fit no domain that cfx has words "
    "for, and CLIP may not know their field",
    f"check each word against its pictures in {SHEET_FILE}, or use the method patch, which needs "
    "no words",
)
NO_TARGET_IMAGES = CodedWarning(
    "no_target_images",
    "the bundle has no images of the target, so the search could only erase with parts of this "
    "image",
    "build it again from images that the classifier gives that class",
)
NO_TARGET_MEASURES = CodedWarning(
    "no_target_measures",
    "the bundle was built without images of the target, so there is nothing to adjust toward",
    "build it again from data that has some",
)
TRAINING_PIXELS_NOT_SHARED = CodedWarning(
    "training_pixels_not_shared",
    "this server does not share training pixels, so the search could only erase with parts of "
    "this image",
    "to let it borrow, start the server with --share-training-pixels",
)
NEAR_CHANCE = CodedWarning(
    "near_chance",
    "the model that guides clarity {does} {share:.0%} of held-out images, and guessing gives "
    "{chance:.0%}, so clarity's pictures do not show what decides the class",
    f"to follow yours, {_CHOOSE_EDIT}",
)
_NEAR_CHANCE_WITHOUT_A_CLASSIFIER = NEAR_CHANCE._replace(
    advice="train on more images, or with a --classifier of your own"
)

# Anyone who has the image can follow the advice of the first. That of the others is for whoever
# makes the bundle or writes the calls.
_FOR_ANYONE = BLANK, NEARLY_BLACK, PROFILE_UNUSABLE, POOR_RECONSTRUCTION, OUT_OF_DISTRIBUTION
_FOR_THE_OPERATOR = (
    SEVERAL_PAGES,
    PROFILE_IGNORED,
    RECONSTRUCTION_HAS_TARGET,
    UNGROUNDED_CONCEPTS,
    UNKNOWN_DOMAIN,
    NO_TARGET_IMAGES,
    NO_TARGET_MEASURES,
    TRAINING_PIXELS_NOT_SHARED,
    NEAR_CHANCE,
    _NEAR_CHANCE_WITHOUT_A_CLASSIFIER,
)

# Stored answers and bundles have a warning's text and advice as one string. This advice is in
# theirs alone. Whoever rewords some advice adds its old words here.
_STORED_ADVICE = (
    "check that its colours, background and framing are like the training images'",
    "if it is a mask of 0 and 1, or 12-bit data in 16 bits, scale it to the full range",
    "if it is cropped already, pass preprocessed=True",
    "add concepts that tell the two classes apart, with cfx-train add-concepts",
    "if production gives the model more than that, the answer may differ from production's, so "
    "scale the image to the full range first",
)
# Release 0.1.0 stored texts without codes. These are the words with which it began each.
_STORED_TEXTS = {
    "the image is all one colour": BLANK,
    "the image is nearly black": NEARLY_BLACK,
    "the file holds several pages": SEVERAL_PAGES,
    "the image has a colour profile": PROFILE_IGNORED,
    "the image's colour profile": PROFILE_UNUSABLE,
    "this array has exactly": CodedWarning("cropped_again", ""),  # It is an error now.
    "the VAE cannot reconstruct": POOR_RECONSTRUCTION,
    "this image is unlike the training images:": POOR_RECONSTRUCTION,
    "merely redrawing this image": RECONSTRUCTION_HAS_TARGET,
    "this image is unlike the training images (": OUT_OF_DISTRIBUTION,
    "the search had to use": UNGROUNDED_CONCEPTS,
    "the model that guides clarity": NEAR_CHANCE,
}


def without_advice(message: str) -> str:
    """The text of a warning's message. One with advice that cfx does not know stays whole."""
    todays = (each.advice for each in (*_FOR_ANYONE, *_FOR_THE_OPERATOR))
    for advice in (*todays, *_STORED_ADVICE):
        message = message.removesuffix(f"; {advice}")
    return message


def for_a_visitor(code: str, message: str) -> str:
    """Without advice that someone who has only the server's page cannot follow."""
    is_for_anyone = any(code == each.code for each in _FOR_ANYONE)
    return message if is_for_anyone else without_advice(message)


def stored_code(text: str) -> str:
    """The code of a warning that was stored without one."""
    return next((x.code for start, x in _STORED_TEXTS.items() if text.startswith(start)), "other")


def is_near_chance(share: float, chance: float) -> bool:
    """`chance` is the share that always giving the commonest answer gets right."""
    return share < min(2 * chance, chance + (1 - chance) / 3)


def ensemble_warnings(quality: Mapping[str, float], classes: int) -> Warnings:
    """From a Clarity run's quality. Runs of format 1 did not record `chance`."""
    share = quality.get("ensemble_agreement", quality.get("accuracy", 1))
    chance = quality.get("chance", 1 / classes)
    if not is_near_chance(share, chance):
        return ()
    if "ensemble_agreement" in quality:
        warning, does = NEAR_CHANCE, "agrees with your classifier on"
    else:
        warning, does = _NEAR_CHANCE_WITHOUT_A_CLASSIFIER, "gets right"
    return (warning.filled(does=does, share=share, chance=chance),)
