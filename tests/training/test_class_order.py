"""Class names in another order than the model's outputs, and data sets that hide their names."""

import json
import re

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, random_split
from torchvision.datasets import ImageFolder

import cfx_runtime as cfx
import cfx_training
from cfx_runtime.datasets.class_order import better_order
from cfx_training.data.data_sets import Split
from cfx_training.data.sources import read_data
from cfx_training.user_model.accuracy import check_class_order
from tests.flawed_parts import SPOTS, spot_cnn, spotted
from tests.shapes import write_class_folders


def names(count):
    return [f"part{number}" for number in range(count)]


def predicted(random, labels, count, accuracy):
    wrong = (labels + random.integers(1, count, len(labels))) % count
    return np.where(random.random(len(labels)) < accuracy, labels, wrong)


def advised_order(predictions, labels, classes):
    split = Split([None] * len(labels), labels)
    with pytest.raises(cfx.Error, match="out of order") as refusal:
        check_class_order(torch.as_tensor(predictions), split, classes)
    advised = json.loads(re.search(r"classes = (\[.*\])", str(refusal.value))[1])
    check_class_order(torch.as_tensor(predictions), split, advised)
    return advised


@pytest.mark.parametrize(
    ("count", "each", "accuracy"), [(2, 300, 0.62), (3, 60, 0.65), (7, 60, 0.5), (80, 8, 0.9)]
)
@pytest.mark.parametrize("seed", range(3))
def test_any_wrong_order_is_refused_with_the_right_one(seed, count, each, accuracy):
    random, truths = np.random.default_rng(seed), np.arange(count).repeat(each)
    right, outputs = names(count), predicted(random, truths, count, accuracy)
    stated = right
    while stated == right:
        stated = random.permutation(right).tolist()
    labels = [right[truth] for truth in truths]
    labels[::50] = ["unsure"] * len(labels[::50])
    assert advised_order(outputs, labels, stated) == right


def test_a_sorted_order_is_told_from_one_image_of_each_class():
    right, random = names(1000), np.random.default_rng(0)
    outputs = predicted(random, np.arange(1000), 1000, 0.3)
    labels = np.array([sorted(right).index(name) for name in right])
    assert better_order(labels, outputs, sorted(right)).moves == {
        label: output for output, label in enumerate(labels) if label != output
    }


def test_a_rare_class_and_labels_that_are_indices_do_not_hide_it():
    truths = np.r_[[0] * 470, [1] * 30]
    outputs = 1 - predicted(np.random.default_rng(0), truths, 2, 0.85)
    split = Split([None] * 501, [*map(str, truths), "unsure"])
    with pytest.raises(cfx.Error, match="out of order"):
        check_class_order(torch.from_numpy(np.r_[outputs, 0]), split, ["good", "bad"])


def test_the_labels_of_a_multi_label_model_are_checked():
    random, right = np.random.default_rng(0), names(5)
    truth = random.random((300, 5)) < 0.3
    cells = ["|".join(np.array(right)[row]) or "none" for row in truth]
    given = truth ^ (random.random(truth.shape) < 0.1)
    assert advised_order(given, cells, [right[x] for x in (0, 3, 2, 1, 4)]) == right


@pytest.mark.parametrize("count", [2, 3, 10, 100])
def test_a_model_that_guesses_favours_a_class_or_confuses_twins_is_not_misnamed(count):
    random, alarms = np.random.default_rng(count), 0
    for _ in range(50):
        shares, favoured = random.dirichlet(np.ones(count), 2)
        labels = random.choice(count, 600, p=shares)
        guesses = random.choice(count, 600, p=favoured)
        weak = np.where(random.random(600) < 0.2, labels, guesses)
        twins = np.minimum(labels ^ random.integers(2, size=600), count - 1)
        alarms += sum(bool(better_order(labels, x, names(count))) for x in (guesses, weak, twins))
    assert alarms <= 1


def test_a_shortcut_that_fails_on_the_held_out_images_is_no_wrong_order(tmp_path):
    images, labels = spotted(60)
    write_class_folders(tmp_path / "data/train", images, np.array(SPOTS)[labels])
    write_class_folders(tmp_path / "data/val", spotted(60, seed=1)[0], np.array(SPOTS)[labels - 1])
    model = {"factory": spot_cnn(), "height": 24, "width": 30, "classes": SPOTS}
    assert cfx_training.train_patches(tmp_path / "data", tmp_path / "run", model)["accuracy"] == 0


class Wrapper(Dataset):
    def __init__(self, subset, relabel=lambda label: label):
        self.subset, self.relabel = subset, relabel

    def __len__(self):
        return len(self.subset)

    def __getitem__(self, row):
        image, label = self.subset[row]
        return image, self.relabel(label)


def test_a_wrapped_data_set_keeps_its_class_names_unless_it_numbers_them_anew(tmp_path):
    write_class_folders(tmp_path / "all", spotted(9)[0], SPOTS * 3)
    write_class_folders(tmp_path / "more", spotted(2)[0], ["pass", "rust"])
    whole, more = ImageFolder(tmp_path / "all"), ImageFolder(tmp_path / "more")
    part = random_split(whole, [7, 2], torch.Generator().manual_seed(0))[0]
    expected = [whole.classes[label] for _, label in part]
    for wrapped in (part, Wrapper(part), Subset(Wrapper(part), range(7)), ConcatDataset([part])):
        data = read_data(wrapped)
        assert (data.train.labels, data.order) == (expected, whole.classes)
    assert read_data(part + more).train.labels == [*expected, "pass", "rust"]
    binary = read_data(Wrapper(whole, lambda label: int(label == 2)))
    assert {*binary.train.labels} == {"0", "1"}
