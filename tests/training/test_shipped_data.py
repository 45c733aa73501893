"""Training and `cfx build` read labels as an audit does."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from timm.data import ImageNetInfo
from torch import nn

import cfx_training
from cfx_runtime.datasets.labels import Classes, Labelling
from cfx_training.data.data_sets import Split
from cfx_training.user_model.accuracy import check_class_order
from cfx_training.user_model.loading.specs import classifier_and_data
from cfx_training.user_model.loading.wordnet import wordnet_ids
from tests.commands import cfx_command, cfx_train, refusal
from tests.data_sets import lay_out
from tests.shapes import write_class_folders

AS_TEXT = sorted(map(str, range(1, 13)))
SPOTS = np.eye(16, dtype=np.uint8)[:12].reshape(12, 4, 4).repeat(2, 1).repeat(2, 2) * 255
KEYS = {"height": 8, "width": 8, "channel_order": "grey", "classes": sorted(AS_TEXT, key=int)}
TOML = "".join(f"{key} = {value!r}\n" for key, value in KEYS.items())


def spot_reader():
    """Output n is for the nth of `SPOTS`."""
    model = nn.Sequential(nn.Conv2d(1, 1, 2, 2, bias=False), nn.Flatten(), nn.Linear(16, 12, False))
    model.load_state_dict({"0.weight": torch.ones(1, 1, 2, 2), "2.weight": torch.eye(12, 16)})
    return model


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["build", "patches", "clarity"])
def test_the_flags_give_labels_and_an_order_as_text_stops_training(command):
    files = write_class_folders(Path("data"), np.tile(SPOTS, (3, 1, 1)), ["all"] * 36)
    rows = [f"{x.stem};3;{AS_TEXT[n % 12].replace('7', 'seven')}" for n, x in enumerate(files)]
    lay_out([("truth.csv", "\n".join(["shot;batch;kind", *rows]))])
    flags = "--labels truth.csv --file-column shot --label-column kind --map seven=7 --out out"
    Path("model.toml").write_text(f'factory = "{__name__}:spot_reader"\n{TOML}')
    run = cfx_command if command == "build" else cfx_train
    line = refusal(run(command, "data", "--classifier", "model.toml", *flags.split()))
    assert "from 8% to 100% right" in line
    assert 'classes = ["1", "10", "11", "12", "2", ' in line


@pytest.mark.parametrize("seed", range(5))
def test_the_order_by_value_stands_unless_the_other_is_clearly_better(seed):
    random, classes = np.random.default_rng(seed), sorted(AS_TEXT, key=int)
    split = Split([None] * 240, labels := classes * 20)

    def check(order, accuracy):
        right = np.array([order.index(label) for label in labels])
        said = np.where(random.random(240) < accuracy, right, random.integers(12, size=240))
        check_class_order(torch.from_numpy(said), split, classes)

    check(classes, 0.7)
    check(classes, 0)
    with pytest.raises(ValueError, match="out of order"):
        check(AS_TEXT, 0.4)


def test_a_run_is_made_from_the_images_inside_parquet():
    files = write_class_folders(Path(), SPOTS, ["all"] * 12)
    shard = pa.table({"image": [{"bytes": x.read_bytes()} for x in files], "label": range(1, 13)})
    Path("hub").mkdir()
    for split in ("train", "test"):
        pq.write_table(shard, f"hub/{split}-00000-of-00001.parquet")
    assert (
        cfx_training.train_patches("hub", "run", {"factory": spot_reader()} | KEYS)["accuracy"] == 1
    )


def test_the_models_classes_help_to_read_the_labels():
    lay_out(["a.png", "b.png", ("t.csv", "file,age,b,c\na.png,3,0,0\nb.png,4,1,1")])
    model = {"factory": spot_reader(), "classes": [*"abcdefghijkl"], "output": "label_logits"}
    assert classifier_and_data(KEYS | model, "t.csv", Labelling())[1].train.labels == ["", "b|c"]


def test_only_imagenets_classes_get_wordnet_ids():
    names = [text.partition(",")[0] for text in ImageNetInfo().label_descriptions()]
    found = Classes(names, wordnet_ids(names)).indices(["n01440764", "n03126707", "goldfish"])
    assert [*found.values()] == [0, 517, 1]
    assert wordnet_ids(names[::-1]) == ()
