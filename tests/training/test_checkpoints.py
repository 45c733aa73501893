"""Weights as trainers save them."""

import argparse
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import cfx_runtime as cfx
from cfx_training.user_model.loading.specs import load_classifier
from tests.shapes import CLASSES, shapes_cnn

TRAINED, OTHER = (shapes_cnn().state_dict() for _ in range(2))


def under(prefix, state=TRAINED):
    return {prefix + name: value for name, value in state.items()}


def with_wrapped(part, wrapper):
    return {name.replace(f"{part}.", f"{part}.{wrapper}."): x for name, x in TRAINED.items()}


def loaded(file, factory=None, **keys):
    model = {"factory": factory or shapes_cnn(), "height": 14, "width": 18, "classes": CLASSES}
    return load_classifier(model | {"weights": str(file)} | keys, None).network.model


def saved(contents, folder, **settings):
    torch.save(contents, file := folder / "weights.ckpt", **settings)
    return file


def assert_trained(model, state=TRAINED):
    torch.testing.assert_close(list(model.state_dict().values()), list(state.values()))


class Listed:
    """As fastai keeps its optimiser's settings."""

    def __init__(self, items):
        self.items = items


EXTRAS = {
    "best": np.float64(0.9),
    "history": [np.float32(0.1), np.arange(3)],
    "args": argparse.Namespace(rate=0.1, data=Path("photos")),
    "when": datetime(2020, 1, 1),
    "seen": defaultdict(list, a=[1]),
    "optimizer": {"state": {0: {"exp_avg": torch.ones(8)}}},
}
CHECKPOINTS = {
    "plain": TRAINED,
    "lightning": {"state_dict": under("model.") | {"criterion.weight": torch.ones(3)}, "epoch": 4},
    "any key": {"net": {"best": under("_orig_mod.module.")}},
    "compiled part": with_wrapped("stem", "_orig_mod"),
    "parallel part": {"model_state_dict": with_wrapped("head", "module")},
    "extras": {"model_state_dict": TRAINED} | EXTRAS,
    "number among the weights": TRAINED | {"accuracy": np.float32(0.9), "epoch": 3},
    "equal copies": {"best": TRAINED, "state_dict": TRAINED},
    "a trainer's own classes": {"model": TRAINED, "opt": {"hypers": Listed([{"lr": 0.1}])}},
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_the_weights_are_found(kind, zipped, tmp_path):
    file = saved(CHECKPOINTS[kind], tmp_path, _use_new_zipfile_serialization=zipped)
    assert_trained(loaded(file))


def test_safetensors_in_bfloat16(tmp_path):
    halved = {name: value.bfloat16() for name, value in under("model.").items()}
    safetensors.torch.save_file(halved, file := tmp_path / "model.safetensors")
    assert_trained(loaded(file), {name: value.float() for name, value in halved.items()})


def test_the_factory_may_wrap_what_the_checkpoint_did_not(tmp_path):
    model = shapes_cnn()
    model.stem = nn.DataParallel(model.stem)
    assert_trained(loaded(saved(TRAINED, tmp_path), model))


def test_of_two_models_none_is_guessed(tmp_path):
    file = saved({"state_dict": under("teacher.", OTHER) | under("student.")}, tmp_path)
    with pytest.raises(cfx.Error, match=r'weights_key.*"state_dict.student"'):
        loaded(file)
    assert_trained(loaded(file, weights_key="state_dict.student"))
    file = saved({"state_dict_ema": OTHER, "state_dict": TRAINED}, tmp_path)
    with pytest.raises(cfx.Error, match=r'weights_key.*"state_dict_ema", "state_dict"'):
        loaded(file)
    assert_trained(loaded(file, weights_key="state_dict_ema"), OTHER)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (under("backbone.") | {"temperature": torch.ones(1)}, r"'temperature'.*only a part"),
        (under("backbone.") | {"accessory_head.bias": torch.ones(1)}, "only a part"),
        (TRAINED | {"more.weight": torch.ones(1)}, "does not fit"),
        (dict(list(TRAINED.items())[1:]), "does not fit"),
        (shapes_cnn(4).state_dict(), "size mismatch"),
        (TRAINED | {"head.lora_A.weight": torch.ones(1)}, "LoRA.*merge"),
        ([1, 2], "no weights"),
        (shapes_cnn(), r"pickled .*state_dict\(\).*factory"),
        ({"model": shapes_cnn()}, "pickled"),
    ],
)
def test_other_weights_than_the_whole_models_are_refused(contents, message, tmp_path):
    with pytest.raises(cfx.Error, match=message):
        loaded(saved(contents, tmp_path))


def test_loading_runs_no_code(tmp_path):
    class Calling:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    marker = tmp_path / "marker.npy"
    with pytest.raises(cfx.Error, match="runs no code"):
        loaded(saved({"model": TRAINED, "x": Calling(open, (str(marker), "w"))}, tmp_path))
    assert_trained(
        loaded(saved({"model": TRAINED, "x": Calling(np.save, (str(marker), 1))}, tmp_path))
    )
    assert not marker.exists()


def test_a_checkpoint_is_no_spec(tmp_path):
    with pytest.raises(cfx.Error, match="class as factory"):
        load_classifier(saved(shapes_cnn(), tmp_path), None)
