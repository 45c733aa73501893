"""Patterns, their proof and the user's cues, on plates whose spot alone decides their class."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cfx_export
import cfx_runtime as cfx
from cfx_export.methods.patch.clustering import members_of, patterns_among
from cfx_runtime import progress
from cfx_runtime.array_maths import unit
from cfx_runtime.auditing import auditor
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.findings import causes, pattern_use
from cfx_runtime.auditing.findings.trials import Turned, beats_its_control, judged, pushes
from cfx_runtime.auditing.findings.words import find as find_words
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.patches import windows
from cfx_runtime.patches.patterns import Patterns
from tests.auditing.simulated import sample
from tests.commands import cfx_command, succeeded
from tests.flawed_parts import SPOTS, mislabelled_plates, source_of, spot_cnn, spotted
from tests.onnx_files import as_input
from tests.shapes import write_class_folders
from tests.tiny_clip import CONCEPTS


@pytest.fixture(scope="module")
def explainer(tiny):
    return cfx.load(tiny.patches, "cpu")


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    return mislabelled_plates(tmp_path_factory.mktemp("plates") / "val")


@pytest.fixture(scope="module")
def found(explainer, plates):
    return cfx.audit(explainer, plates[0], plates[0].parent / "audit")


def picture(file):
    return np.asarray(Image.open(file))


def spot_of(pixels):
    change = pixels.mean(2) - np.median(pixels)
    return SPOTS[1 if change.max() > 50 else 2 if change.min() < -50 else 0]


def test_the_spot_behind_the_errors_is_the_one_finding(found, plates, explainer):
    (finding,) = found["findings"]
    assert (finding["kind"], finding["predicted"]) == ("pattern", "bright")
    assert {*finding["files"]} == plates[1]
    assert finding["sentence"].endswith("in all 10 images that it wrongly predicts as bright")
    assert (finding["erased"]["flipped"], finding["erased"]["control"]) == (10, 0)
    assert finding["pasted"]["flipped"] > 15  # Of 40, but half have a dark spot as strong.
    assert finding["pasted"]["control"] == 0
    assert {row["finding"] for row in found["errors"]} == {1}
    for error in finding["mended"]:
        after = AuditedModel(explainer).erased(picture(error["file"]), tuple(error["box"]), 0)
        assert spot_cnn()(as_input([after])).argmax() == 0
    report = (plates[0].parent / "audit/report.html").read_text()
    assert "What the model looks at" in report
    assert 'alt="Erased: ' in report


def test_patterns_cover_right_answers_and_their_crops_show_them(found, plates, tiny):
    stored = Patterns.of(read_bundle(tiny.patches))
    by_source = {source_of(x): x for x in map(picture, tiny.folder.glob("plates/*/*"))}
    for name in SPOTS[1:]:
        ((number, pattern),) = [
            x for x in enumerate(found["patterns"]) if x[1]["predicted"] == name
        ]
        with_it = {str(x) for x in plates[0].glob("*/*") if spot_of(picture(x)) == name}
        assert {*pattern["files"]} == with_it
        assert pattern["training_share"] > 0.9
        assert beats_its_control(pattern["pasted"])
        assert (pattern["erased"] is None) == (name == "dark")
        for crop in stored.crops_of(number):
            source = by_source[crop.source]
            assert np.array_equal(crop.pixels, source[windows.window_of(crop.box)])
            assert spot_of(crop.pixels) == name


def test_the_features_are_the_models_own(tiny, explainer):
    image = spotted(2)[0][1]
    classifier = AuditedModel(explainer)._patcher.classifier
    features = classifier.attribute(image, 1, with_features=True)[1].features
    assert features[0] == pytest.approx(spot_cnn()[:2](as_input([image]))[0].numpy(), abs=1e-5)


def test_copies_of_one_error_prove_nothing(explainer, tmp_path):
    data, wrong = mislabelled_plates(tmp_path / "val", count=30, wrong=1)
    for number in range(9):
        shutil.copy(*wrong, data / "pass" / f"copy {number}.png")
    found = cfx.audit(explainer, data, tmp_path / "out")
    (pattern,) = [x for x in found["patterns"] if x["errors"]]
    assert (pattern["errors"], pattern["erased"]["tried"], found["findings"]) == (10, 1, [])


def test_the_budget_goes_to_the_most_errors(explainer, plates, tmp_path, monkeypatch):
    monkeypatch.setattr(pattern_use, "MOST_TESTED", 1)
    monkeypatch.setattr(causes, "MOST_TESTED", 1)
    found = cfx.audit(explainer, plates[0], tmp_path)
    assert [x["errors"] for x in found["patterns"] if x["pasted"]] == [10]
    assert any("only the 1 with the most errors" in note for note in found["notes"])


def test_the_tests_in_pixels_tell_their_progress(explainer, plates, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pattern_use, "MOST_TESTED", 1)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    with caplog.at_level("INFO", "cfx_runtime"):
        images = cfx.audit(explainer, plates[0], tmp_path)["images"]
    lines = [line.removesuffix(", 0 s left") for line in caplog.messages]
    assert lines.index(f"images: {images} of {images}") + 1 == lines.index("testing in pixels")
    assert lines[-1] == "patterns: 1 of 1"


def test_each_label_that_is_on_has_its_pattern(tiny, tmp_path):
    images, labels = spotted(45, seed=5)
    images[labels == 2, 20:23, 26:29] = 230
    files, cells = write_class_folders(tmp_path, images, ["all"] * 45), ["", "bright", "dark"] * 15
    rows = [f"{file},{cell}" for file, cell in zip(files, cells, strict=True)]
    (table := tmp_path / "val.csv").write_text("\n".join(["file,label", *rows]))
    found = cfx.audit(cfx.load(tiny.label_patches, "cpu"), table, tmp_path / "out")
    assert {x["predicted"]: len(x["files"]) for x in found["patterns"]} == {
        "bright": 30,
        "dark": 15,
    }
    (finding,) = found["findings"]
    assert (finding["predicted"], finding["labels"]) == ("bright", {"no bright": 15})


def test_the_gate_lists_a_new_pattern_and_passes(found, explainer, plates, tmp_path):
    def against(baseline):
        (file := tmp_path / "before.json").write_text(json.dumps(baseline))
        compared = cfx.audit(explainer, plates[0], tmp_path / "out", file)["baseline"]
        assert (compared["passed"], compared["new_findings"]) == (True, [])
        return [x["predicted"] for x in compared["new_patterns"]]

    halves = [
        x | {"name": "other", "files": x["files"][n::2]} for x in found["patterns"] for n in (0, 1)
    ]
    renamed = [x | {"concept": "other"} for x in found["findings"]]
    assert against(found | {"patterns": halves, "findings": renamed}) == []
    without_dark = [x for x in found["patterns"] if x["predicted"] != "dark"]
    other_files = [x | {"files": []} for x in found["findings"]]
    assert against(found | {"patterns": without_dark, "findings": other_files}) == [
        "bright",
        "dark",
    ]


def cue_file(file, level, side=7):
    cue = Image.new("RGBA", (side, side), (255, 255, 255, 0))
    cue.paste((level, level, level, 255), (side // 7, side // 7, side * 6 // 7, side * 6 // 7))
    cue.save(file)
    return file


def test_a_cue_is_set_against_its_control(tiny, plates, tmp_path):
    black, grey = cue_file(tmp_path / "black.png", 0, 700), cue_file(tmp_path / "grey.png", 128)
    flags = "--cue", black, "--cue", grey, "--out", tmp_path / "out"
    printed = succeeded(cfx_command("audit", tiny.patches, plates[0], *flags)).stdout
    cues = json.loads((tmp_path / "out/audit.json").read_text())["cues"]
    assert [name for name, x in cues[str(black)].items() if beats_its_control(x)] == ["dark"]
    assert not any(map(beats_its_control, cues[str(grey)].values()))
    assert "black.png sways the model" in printed
    assert "grey.png does not clearly sway" in printed
    assert "corrects 10 of them, while erasing another part corrects 0." in printed
    assert 'alt="With the cue: ' in (tmp_path / "out/report.html").read_text()


def test_an_older_bundle_tests_a_cue_and_says_how_to_get_the_rest(mislabelled, tmp_path):
    old = cfx.load(Path(__file__).parents[1] / "fixtures/v2/countex-bundle", "cpu")
    Image.new("RGBA", (3, 3), (128, 128, 128, 1)).save(cue := tmp_path / "faint.png")
    found = cfx.audit(old, mislabelled[0], tmp_path / "out", cues=[cue])
    assert {(x["tried"] > 0, x["flipped"]) for x in found["cues"][str(cue)].values()} == {(True, 0)}
    assert found["patterns"] == []
    assert any("need a bundle from cfx build" in note for note in found["notes"])
    assert all(x["sentence"].endswith("not a proven cause)") for x in found["findings"])


@pytest.mark.parametrize(
    ("cues", "error", "message"),
    [
        ("clear.png", TypeError, "a list of paths"),
        (["clear.png"], ValueError, "wholly transparent"),
        (["none.png"], FileNotFoundError, "there is no file none.png"),
        ([__file__], ValueError, "cannot read"),
        ([f"{n}.png" for n in range(21)], ValueError, "at most 20"),
    ],
)
def test_a_bad_cue_is_refused_first(explainer, tmp_path, monkeypatch, cues, error, message):
    monkeypatch.chdir(tmp_path)
    Image.new("RGBA", (4, 4)).save("clear.png")
    with pytest.raises(error, match=message):
        cfx.audit(explainer, "nowhere", "out", cues=cues)


def test_a_word_is_erased_at_its_map_and_names_its_pattern(tiny, plates, tmp_path, monkeypatch):
    model = {"factory": spot_cnn(), "height": 24, "width": 30, "classes": SPOTS}
    words = {"words": True, "clip": tiny.clip, "concepts": CONCEPTS}
    cfx_export.build((spotted(60)[0], None), tmp_path / "bundle", model, **words)
    explainer = cfx.load(tmp_path / "bundle", "cpu")

    def lit_at_the_spot(word):
        where = explainer.locate(file := min(plates[1]), [word])[0]
        return picture(file).mean(2).flat[where.argmax()] > 200

    def only_finding(word):
        """This CLIP is random, so the errors are made to show the word."""

        def find(tally, prevalence):
            tally.indicator_counts = [int(file in plates[1]) for file in tally.files]
            tally.indicators, tally.strengths = [tally.method.concepts.index(word)] * 10, [1.0] * 10
            return find_words(tally, prevalence)

        monkeypatch.setattr(auditor, "find", find)
        (finding,) = cfx.audit(explainer, plates[0], tmp_path / "out")["findings"]
        assert (finding["patterns"], {*finding["files"]}) == (["bright pattern 1"], plates[1])
        assert (finding["erased"]["flipped"], finding["association_only"]) == (10, False)
        return finding["kind"], finding["concept"], finding["other_names"]

    true = next(filter(lit_at_the_spot, CONCEPTS))
    false = next(itertools.filterfalse(lit_at_the_spot, CONCEPTS))
    assert only_finding(true) == ("concept", true, [])
    assert only_finding(false) == ("pattern", "bright pattern 1", [false])


def test_a_word_that_fails_its_test_comes_last_and_names_nothing(found):
    tally = sample(np.zeros(40, int), np.ones(40, int), 2).tally()

    def finding(name, files, kind="concept"):
        own = {"concept": name, "kind": kind, "files": [*map(str, files)], "count": len(files)}
        own |= {"predicted": "c1", "other_names": [], "association_only": kind == "concept"}
        return found["findings"][0] | own

    words = [finding("smooth", range(10, 40)), finding("blue", range(8))]
    listed = causes.joined(words, [finding("text", range(10), "pattern")], tally)
    assert [(x["concept"], x["other_names"]) for x in listed] == [
        ("text", ["blue"]),
        ("smooth", []),
    ]
    assert ["not a proven cause" in x["sentence"] for x in listed] == [False, True]


@pytest.mark.parametrize("seed", range(5))
def test_a_p_value_is_the_share_of_all_the_ways_to_choose_the_change(seed):
    counts = np.random.default_rng(seed).integers(0, 3, (5, 2 + seed % 3))
    sums = np.array([*map(sum, itertools.product(*counts))])
    expected = (sums >= counts[:, 0].sum()).mean(), (sums == sums.max()).mean()
    assert Turned(10, counts).p_values() == pytest.approx(expected)


def test_pasting_gives_the_rise_in_log_odds_which_can_pass_without_a_flip(found):
    (pasted,) = [x["pasted"] for x in found["patterns"] if x["predicted"] == "bright"]
    assert pasted["log_odds"]["change"] > 10  # A spot adds 50 times 100 / 255 to its logit.
    assert abs(pasted["log_odds"]["control"]) < 2
    rises = {"large": [3.0, 0.1], "slight": [0.3, 0.1], "like its control": [3.0, 3.0]}
    unflipped = np.zeros((16, 2), np.int64)
    trials = judged({x: Turned(16, unflipped, np.tile(y, (16, 1))) for x, y in rises.items()})
    assert [x for x, trial in trials.items() if pushes(trial)] == ["large"]


def test_random_windows_pass_no_more_often_than_promised():
    """A few windows turn every image that they are pasted into, and the rest none."""
    random, passed = np.random.default_rng(0), 0
    for _ in range(500):
        crops = random.integers(6, 25, 12).tolist()
        tests = [Turned(48, (random.random((n, 2)) < 0.3) * (48 // n)) for n in crops]
        passed += any(map(beats_its_control, judged(dict(enumerate(tests))).values()))
    assert passed <= 0.02 * 500


@pytest.mark.parametrize("seed", range(3))
def test_a_common_cue_is_one_pattern_and_takes_in_nothing_else(seed):
    random = np.random.default_rng(seed)
    kinds = random.choice(3, 200, p=[0.7, 0.2, 0.1])
    spread = np.array([0.4, 1, 1])[kinds, None] * random.normal(size=(200, 64))
    found = patterns_among(unit(random.normal(size=(3, 64))[kinds] + spread))
    assert np.array_equal(members_of(found[0]), np.flatnonzero(kinds == 0))
    assert all(len({*kinds[members_of(each)]}) == 1 for each in found)


def test_a_window_changes_only_its_surroundings_and_its_controls_keep_clear(explainer):
    random, donors = np.random.default_rng(0), AuditedModel(explainer)._patcher.donors(0)
    for image in spotted(20)[0]:
        (left, right), (top, bottom) = (
            sorted(random.permutation(n)[:2].tolist()) for n in (31, 25)
        )
        box, far = (left, top, right, bottom), np.ones((24, 30), bool)
        far[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = False
        crop = 255 - image[windows.window_of(box)]
        for edited in (windows.pasted(image, crop, box), windows.erased(image, box, donors)):
            assert np.array_equal(edited[far], image[far])
        for other in windows.elsewhere(box, image.shape, 3, random):
            assert image[windows.window_of(other)].shape == crop.shape
    covered, box = np.zeros((60, 80), int), (30, 20, 45, 35)
    for each in (box, *windows.elsewhere(box, covered.shape, 3, random)):
        covered[windows.window_of(each)] += 1
    assert covered.max() == 1
