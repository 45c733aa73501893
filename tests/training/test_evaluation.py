import json
import re

import numpy as np
import pytest
import torch

import cfx_runtime as cfx
from cfx_training.data.data_sets import Data
from cfx_training.data.sources import read_data
from cfx_training.evaluation import intervals
from cfx_training.evaluation.attributes import read_attributes
from cfx_training.evaluation.concept_metrics import auroc, concept_metrics
from cfx_training.evaluation.metric_networks import MetricNetworks
from cfx_training.evaluation.subjects import Subject
from tests.commands import cfx_eval, refusal, succeeded
from tests.flawed_parts import SPOTS, spotted
from tests.shapes import shapes, write_class_folders

ATTRIBUTES = "class,wide,tall,thin\nbar,1,0,1\nbox,1,1,0\npost,0,1,1\n"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    images, labels = shapes(300, seed=4)
    np.savez(path := tmp_path_factory.mktemp("data") / "shapes.npz", images=images, labels=labels)
    return path


def test_wilsons_interval_has_its_published_values():
    # Newcombe (1998), table II.
    for hits, count, expected in ((81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))):
        estimate = intervals.share(np.arange(count) < hits)
        assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-4)
    assert intervals.share([]) is intervals.mean([]) is None


def test_the_bootstrap_matches_the_normal_interval_of_a_mean():
    values = np.random.default_rng(0).normal(5, 2, 400)
    estimate, margin = intervals.mean(values), 1.96 * values.std() / 20
    assert estimate.value - estimate.low == pytest.approx(margin, rel=0.1)
    assert estimate.high - estimate.value == pytest.approx(margin, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_auroc_is_the_area_under_the_curve(seed):
    positive, negative = np.split(np.random.default_rng(seed).integers(6, size=17), [7])
    cuts = np.arange(6, -1, -1)[:, None]
    area = np.trapezoid((positive >= cuts).mean(1), (negative >= cuts).mean(1))
    assert auroc(positive, negative) == pytest.approx(area)


def test_concepts_are_judged_where_the_table_tells_the_classes_apart():
    truth = np.array([[1, 0, 1, 0, np.nan], [0, 1, 1, 1, np.nan]])
    weights = (("a", -0.3), ("b", 0.2), ("c", 0.9), ("d", -0.4), ("e", 1.0))
    result = cfx.Explanation(cfx.Status.FOUND, "", "", 0, 1, concepts=weights, distance=1)
    metrics = concept_metrics([result], "abcde", truth)
    assert metrics["AUROC"].value == 0.5


def test_every_listed_concept_counts_toward_those_denied():
    truth = np.array([[1, 1, 0, 0, np.nan], [0, 1, 0, 1, np.nan], [0, 0, 0, 1, np.nan]])
    weights = (("a", -0.3), ("b", 0.2), ("c", 0.9), ("d", -0.4), ("e", 1.0))
    result = cfx.Explanation(cfx.Status.FOUND, "", "", 0, 1, concepts=weights, distance=1)
    metrics = concept_metrics([result], "abcde", truth, labels=[2])
    assert metrics["denied"].value == pytest.approx(2 / 5)  # Less "a", and more "c".
    assert metrics["not in the table"].value == pytest.approx(1 / 5)


def test_im1_prefers_a_real_picture_of_the_target():
    images, labels = torch.tensor(shapes(300)[0]), torch.arange(300) % 3
    metric_networks = MetricNetworks(images, labels, 3, steps=60, seed=0)
    bars, zeros = torch.tensor(shapes(30, seed=1)[0][::3]), torch.zeros(10, dtype=torch.long)
    assert metric_networks.sees(bars).tolist() == [0] * 10
    assert (
        metric_networks.im1(bars, zeros + 2, zeros).max()
        < 1
        < metric_networks.im1(bars, zeros, zeros + 2).min()
    )
    assert metric_networks.im2(bars, zeros).mean() < metric_networks.im2(bars, zeros + 2).mean()


def test_pictures_are_evaluated_with_intervals(tiny, data):
    options = ("--count", 20, "--referee-steps", 40, "--step-rule", "adaptive", "--json")
    report = json.loads(succeeded(cfx_eval(tiny.clarity, data, *options)).stdout)
    (row,) = report["methods"]
    assert (report["images"], row.pop("method"), row.pop("step_rule")) == (
        20,
        "clarity",
        "adaptive",
    )
    assert set(row) == {
        *("rule met", "found", "judge agrees", "steps", "ms"),
        *("L1 pixels", "L1 z", "IM1", "IM2", "spread"),
    }
    assert all(0 <= each["low"] <= each["value"] <= each["high"] for each in row.values())
    assert min(row["found"]["value"], report["judge's accuracy"]["value"]) >= 0.9


def test_every_method_is_evaluated_unless_some_are_named(mnist_bundle):
    def methods(*names):
        return {variant.method for variant in Subject(mnist_bundle, "cpu").variants(names)}

    assert methods() == {"clarity", "edit"}
    assert methods("edit") == {"edit"}


def test_a_built_bundle_is_evaluated_in_pictures_and_in_words(tiny, tmp_path):
    images, labels = spotted(90, seed=2)
    write_class_folders(tmp_path, images, np.array(SPOTS)[labels])
    run = succeeded(cfx_eval(tiny.words_and_patches, tmp_path, "--count", 8, "--json"))
    rows = {row["method"]: row for row in json.loads(run.stdout)["methods"]}
    assert rows.keys() == {*cfx.load(tiny.words_and_patches).methods}
    assert "flipped" in rows["countex"]
    assert not rows["patch"].keys() & {"L1 z", "IM1", "IM2", "spread"}
    assert rows["patch"]["found"]["value"] > 0.5
    assert 0 < rows["patch"]["area"]["value"] < 0.5
    (epochs,) = re.findall(r"judge epoch (\d+)/1500: .* nothing to learn", run.stderr)
    assert int(epochs) < 400


def test_the_judge_takes_large_pictures_of_sixteen_bits():
    labels = torch.arange(4) % 2
    pictures = (1000 + 2000 * labels).to(torch.uint16).view(4, 1, 1, 1).expand(4, 31, 260, 1)
    assert MetricNetworks(pictures, labels, 2, steps=500, seed=0).sees(pictures).equal(labels)


def test_concepts_are_evaluated_against_a_table(tiny, data, tmp_path):
    (table := tmp_path / "attributes.csv").write_text(ATTRIBUTES)
    run = succeeded(cfx_eval(tiny.concepts, data, "--method", "countex", "--attributes", table))
    assert "projector NMSE: " in run.stdout
    assert "AUROC" in run.stdout
    assert run.stdout.count("| countex, ") == 3
    every = succeeded(cfx_eval(tiny.concepts, data, "--attributes", table, "--json"))
    assert {row["method"] for row in json.loads(every.stdout)["methods"]} >= {"cce", "countex"}


def test_the_held_out_images_are_those_that_training_held_out(tiny, data, monkeypatch):
    seeds, splits = [], Data.splits
    monkeypatch.setattr(Data, "splits", lambda self, seed: seeds.append(seed) or splits(self, seed))
    bundle = tiny.export(tiny.countex("seeded", seed=5))
    succeeded(cfx_eval(bundle, data, "--seed", 1))
    assert seeds == [5, 5]


def test_data_of_other_classes_is_refused(mnist_bundle, data):
    assert re.search("has no class '(bar|box|post)'", refusal(cfx_eval(mnist_bundle, data)))
    assert "unknown method" in refusal(cfx_eval(mnist_bundle, data, "--method", "cce"))


def test_the_official_layouts_are_read(tmp_path):
    images, labels = shapes(12)
    write_class_folders(tmp_path / "awa" / "JPEGImages", images, labels)
    write_class_folders(tmp_path / "awa" / "licenses", images[:1], ["stray"])
    assert read_data(tmp_path / "awa").classes() == ("bar", "box", "post")

    cub = tmp_path / "CUB_200_2011"
    files = write_class_folders(cub / "images", images, labels)
    names = [file.relative_to(cub / "images") for file in files]
    (cub / "images.txt").write_text("".join(f"{n} {name}\n" for n, name in enumerate(names, 1)))
    (cub / "train_test_split.txt").write_text("".join(f"{n} {int(n < 10)}\n" for n in range(1, 13)))
    assert read_data(cub).held_out.images == files[9:]
    assert read_data(cub).train.labels == list(labels[:9])

    (cub / "classes.txt").write_text("1 bar\n2 box\n")
    (tmp_path / "attributes.txt").write_text("1 has_wing_color::blue\n2 has_size::very_small\n")
    (cub / "attributes").mkdir()
    (cub / "attributes" / "class_attribute_labels_continuous.txt").write_text("49.9 50\n80 0\n")
    aligned = read_attributes(cub).aligned(["box", "post", "bar"], ["Very small size", "other"])
    np.testing.assert_equal(aligned, [[0, np.nan], [np.nan, np.nan], [1, np.nan]])


def test_the_real_attribute_tables_say_what_everyone_knows(data_folder):
    animals, birds = (read_attributes(data_folder / name) for name in ("animals", "birds"))
    assert animals.aligned(["zebra", "polar bear"], ["stripes"]).tolist() == [[1], [0]]
    blue = birds.aligned(["014.Indigo_Bunting", "017.Cardinal"], ["has_wing_color::blue"])
    assert blue.tolist() == [[1], [0]]
