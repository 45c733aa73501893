"""An answer says how it was made, and survives JSON."""

import base64
import json
import math
import zlib

import numpy as np
import pytest

import cfx_runtime as cfx
from cfx_runtime.answers.pngs import as_png
from tests.explainers import DRIVERS, open_with, same_answer
from tests.test_stored_formats import FIXTURES
from tests.tiny_runs import shape_cases

CONCEPTS = FIXTURES / "v1" / "countex-bundle"


def assert_survives(result):
    stored = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    for back in (cfx.Explanation(**stored), cfx.Explanation.from_dict(stored | {"file": "a.png"})):
        assert (str(back), back.to_dict()) == (str(result), stored)
        assert back.status is result.status
        for name, value in vars(result).items():
            assert type(getattr(back, name)) is type(value), name
            assert getattr(getattr(back, name), "dtype", None) == getattr(value, "dtype", None)


def test_every_kind_of_answer_comes_back_from_json(mnist_bundle, digits):
    pictures, words = cfx.load(mnist_bundle), cfx.load(CONCEPTS)
    asked = [digits[3], digits[8], digits[3], b"junk"]
    results = pictures.explain_batch(asked, 8, on_error="return", max_steps=[None, None, 0, None])
    results += words.explain_batch(*shape_cases(3))
    assert {r.status for r in results} >= {"found", "already_target", "step_limit", "invalid_input"}
    for result in results:
        assert_survives(result)


def test_numbers_that_json_lacks_still_print():
    for concepts in ((), (("a", math.nan),)):
        result = cfx.Explanation("stalled", "x", "y", probability=math.nan, concepts=concepts)
        assert str(cfx.Explanation.from_dict(result.to_dict())) == str(result)


@pytest.mark.parametrize("side", [9000, 20_000])
def test_a_stored_picture_past_the_limit_is_refused_by_its_header(side):
    png = bytearray(as_png(np.zeros((1, 1), np.uint8)))
    png[16:24] = side.to_bytes(4) * 2
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4)
    text = base64.b64encode(png).decode()
    whole = {"status": "found", "source": "a", "target": "b", "probability": 1.0}
    for field in ({"image": text}, {"image": bytes(png)}, {"mask": text}, {"maps": {"x": text}}):
        with pytest.raises(cfx.Error, match=f"pixels, not {side}x{side}"):
            cfx.Explanation.from_dict(whole | field)


def test_what_is_no_answer_is_refused_by_name():
    whole = {"status": "found", "source": "a", "target": "b", "probability": 1.0}
    for stored, cause in (
        ("{}", "a dict, not str"),
        ({"status": "found"}, "lacks probability, source, target"),
        (whole | {"status": "fine"}, "fine"),
        (whole | {"image": b"no PNG"}, "damaged"),
        (whole | {"image": [[1], [2, 3]]}, "damaged"),
    ):
        with pytest.raises(cfx.Error, match=cause):
            cfx.Explanation.from_dict(stored)
    assert cfx.Explanation.from_dict({"file": "a", "error": "bad"}).status == "invalid_input"


def test_the_method_and_options_give_the_same_answer_again():
    explainer, (images, targets) = cfx.load(CONCEPTS), shape_cases(3)
    used = explainer.explain(images[0], targets[0]).concepts[0][0]
    each = {"exclude": [[used.upper()], None, None], "confidence": [None, 0.9, None]}
    results = explainer.explain_batch(images, targets, max_steps=np.int64(40), **each)
    assert [r.options.get("exclude") for r in results] == [(used,), None, None]
    assert results[1].options["confidence"] == 0.9 != results[2].options["confidence"]
    for image, result in zip(images, results, strict=True):
        stored = cfx.Explanation.from_dict(json.loads(json.dumps(result.to_dict())))
        again = explainer.explain(image, stored.target, method=stored.method, **stored.options)
        assert same_answer(again, result)
        assert (again.method, again.options) == ("countex", result.options)


def test_options_name_what_else_was_given(mnist_bundle, digits):
    explainer, given = cfx.load(mnist_bundle), {"preprocessed": True, "time_limit": 9}
    assert explainer.explain(digits[3], 8, **given).options.items() >= given.items()
    explainer.explain(digits[3], 8).options.clear()
    assert explainer.explain(digits[3], 8).options.keys() & {*given, "step_rule"} == {"step_rule"}


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_source_probability_is_the_predicted_one(tiny, driver):
    explainer, (images, _) = open_with(driver, tiny.clarity), shape_cases(4)
    results = [*explainer.explain_batch(images[:3], 0), explainer.explain(images[3], 1)]
    assert {"found", "already_target"} <= {result.status for result in results}
    expected = explainer.predict(images).max(1)
    assert [r.source_probability for r in results] == pytest.approx(expected, abs=1e-5)


def test_format_1_gives_the_source_probability_only_where_it_knows_it():
    explainer, (images, _) = cfx.load(CONCEPTS), shape_cases(1)
    (row,) = explainer.predict(images)
    assert explainer.explain(images[0]).source_probability is None
    assert explainer.explain(images[0], row.argmax()).source_probability == pytest.approx(row.max())


def test_every_search_can_go_without_grounding_in_any_form():
    explainer, (images, _) = cfx.load(CONCEPTS), shape_cases(2)
    expected = explainer.explain_batch(images)
    for flags in (np.False_, [False, None], np.zeros(2, bool)):
        assert all(map(same_answer, explainer.explain_batch(images, grounded=flags), expected))
    with pytest.raises(ValueError, match="--reuse"):
        explainer.explain_batch(images, grounded=[False, True])


def test_each_warning_has_its_code_also_when_stored_without(mnist_bundle, digits):
    images = [digits[3], digits[3] * 0 + 255, digits[3] // 20]
    results = cfx.load(mnist_bundle).explain_batch(images, 8)
    assert [r.warning_codes[:1] for r in results] == [(), ("blank",), ("nearly_black",)]
    assert results[1].warning_codes[1:] == ("poor_reconstruction",)
    for result in results:
        assert_survives(result)
        stored = result.to_dict()
        assert len(stored.pop("warning_codes")) == len(result.warnings)
        assert cfx.Explanation.from_dict(stored).warning_codes == result.warning_codes
