"""A warning is a code, a text and its advice."""

import re
from pathlib import Path

import pytest

from cfx_runtime import warning_codes
from cfx_runtime.bundle.reading import read_manifest
from cfx_runtime.warning_codes import CodedWarning, for_a_visitor, without_advice

FIXTURES = Path(__file__).parents[1] / "fixtures"
OF_EARLIER_RELEASES = (
    "the VAE cannot reconstruct this image (squared error 0.2, limit 0.05), so the answer may not "
    "resemble it; check that its colours, background and framing are like the training images'",
    "the image is nearly black, so the answer may say nothing about it; if it is a mask of 0 and "
    "1, or 12-bit data in 16 bits, scale it to the full range",
    "the image has 16 bits but fills under half of their range, as 14-bit data does, so it was "
    "cut to fewer than 128 levels; if production gives the model more than that, the answer may "
    "differ from production's, so scale the image to the full range first",
    "this array has exactly the model's size, and is enlarged and cropped like any image; if it "
    "is cropped already, pass preprocessed=True",
    'the search had to use less "red" without evidence that this image differs from the '
    "target's training images in that way, so that part of the answer may mislead; add concepts "
    "that tell the two classes apart, with cfx-train add-concepts",
)
KNOWN = [x for x in vars(warning_codes).values() if isinstance(x, CodedWarning)]
FOR_THE_OPERATOR = re.compile("cfx[- ](train|build|export)|--|=|export|build it|description|PIL")


@pytest.mark.parametrize("warning", KNOWN, ids=lambda warning: warning.code)
def test_a_visitor_gets_the_whole_text_and_no_advice_for_the_operator(warning):
    assert warning.advice in warning.message
    assert without_advice(warning.message) == warning.text
    shown = for_a_visitor(warning.code, warning.message)
    assert shown.startswith(warning.text)
    assert not FOR_THE_OPERATOR.search(shown)


def test_the_advice_of_every_stored_answer_is_known():
    """Rewording some advice must not leave its old words on an audit's rows, or with a visitor."""
    stored = [*OF_EARLIER_RELEASES]
    for file in FIXTURES.glob("*/*/manifest.json"):
        for method in read_manifest(file.parent)[1].methods.values():
            stored += method.cautions
            stored += [each.warning for each in method.warning_outputs.values()]
    assert len({*stored} - {*OF_EARLIER_RELEASES}) >= 5
    assert [text for text in stored if "; " in without_advice(text)] == []


def test_a_semicolon_in_a_users_words_cuts_nothing():
    warning = warning_codes.UNGROUNDED_CONCEPTS.filled(concepts='more "wet; cold"')
    assert without_advice(warning.message) == warning.text
    own = "the part is tilted; its left edge is hidden"
    assert for_a_visitor("tilted", own) == own
