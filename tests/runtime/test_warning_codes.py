"""A warning is a code, a text and its advice."""

import re

import pytest

from cfx_runtime import warning_codes
from cfx_runtime.warning_codes import CodedWarning, for_a_visitor, without_advice

KNOWN = [x for x in vars(warning_codes).values() if isinstance(x, CodedWarning)]
FOR_THE_OPERATOR = re.compile("cfx[- ](train|build|export)|--|=|export|build it|description|PIL")


@pytest.mark.parametrize("warning", KNOWN, ids=lambda warning: warning.code)
def test_a_visitor_gets_the_whole_text_and_no_advice_for_the_operator(warning):
    assert warning.advice in warning.message
    assert without_advice(warning.message) == warning.text
    shown = for_a_visitor(warning.code, warning.message)
    assert shown.startswith(warning.text)
    assert not FOR_THE_OPERATOR.search(shown)


def test_a_semicolon_in_a_users_words_cuts_nothing():
    warning = warning_codes.UNGROUNDED_CONCEPTS.filled(concepts='more "wet; cold"')
    assert without_advice(warning.message) == warning.text
    own = "the part is tilted; its left edge is hidden"
    assert for_a_visitor("tilted", own) == own
