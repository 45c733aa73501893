import shutil

import numpy as np
import pytest
import torch

import cfx_runtime as cfx
from cfx_training import train_clarity
from cfx_training.clarity import ensemble
from cfx_training.clarity.networks import Architecture, ClarityModel
from cfx_training.fitting import Checkpoint
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run
from tests.shapes import shapes

DATA = shapes(60, 8, 8, colour=False)


def interrupt_after_a_checkpoint(run, monkeypatch, **settings):
    save = Checkpoint.save

    def save_and_stop(self, state):
        save(self, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train_clarity(DATA, run, epochs=2, **settings)


def test_training_learns_and_reports_its_quality(shapes_run):
    quality = read_run(shapes_run).index.quality
    assert quality["accuracy"] > 0.95
    error_of_the_mean_picture = (shapes(600)[0] / 255).var(axis=0).mean()
    assert quality["reconstruction_mse"] < 0.8 * error_of_the_mean_picture


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, caplog):
    train_clarity(DATA, tmp_path / "whole", epochs=2)
    interrupt_after_a_checkpoint(tmp_path / "resumed", monkeypatch)
    with pytest.raises(cfx.Error, match="unfinished"):
        read_run(tmp_path / "resumed")
    train_clarity(DATA, tmp_path / "resumed", epochs=2)
    assert "resuming after epoch 1" in caplog.text
    whole, resumed = (read_run(tmp_path / name) for name in ("whole", "resumed"))
    torch.testing.assert_close(whole.tensors("model.pt"), resumed.tensors("model.pt"))


@pytest.mark.parametrize("reuse", [False, True])
def test_training_resumes_within_the_noise_sweep(tmp_path, monkeypatch, caplog, reuse):
    monkeypatch.setattr(ensemble, "_STEPS_PER_EPOCH_OF_VAE", 2)
    monkeypatch.setattr(ensemble, "is_near_chance", lambda *_: False)
    data, save = DATA, Checkpoint.save
    train_clarity(data, tmp_path / "whole", epochs=3)
    settings = {"epochs": 3, "reuse": tmp_path / "whole" if reuse else None}
    if reuse:
        train_clarity(data, tmp_path / "again", **settings)

    def stop_in_the_second_try(self, fits):
        save(self, fits)
        if "ensemble (noise 0.5)" in fits:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", stop_in_the_second_try)
        with pytest.raises(KeyboardInterrupt):
            train_clarity(data, tmp_path / "resumed", **settings)
    caplog.clear()
    train_clarity(data, tmp_path / "resumed", **settings)
    assert "(noise 0.4) epoch" not in caplog.text
    assert "(noise 0.5): resuming after epoch 1\n" in caplog.text
    assert read_run(tmp_path / "resumed") == read_run(tmp_path / ("again" if reuse else "whole"))


def test_an_ensemble_near_chance_gets_no_sweep_and_a_warning(tmp_path, caplog):
    images = np.full((400, 8, 8), 90, np.uint8)
    quality = train_clarity((images, np.arange(400) % 4 == 0), tmp_path, epochs=2)
    assert quality["chance"] == 0.75
    assert "try 1 of at most 4" in caplog.text
    assert "try 2" not in caplog.text
    assert " s left" in caplog.text
    assert [x.levelname for x in caplog.records if "guessing gives 75%" in x.message] == ["WARNING"]


def test_an_interruption_keeps_the_old_run_and_other_data_starts_afresh(
    shapes_run, tmp_path, monkeypatch, caplog
):
    run = shutil.copytree(shapes_run, tmp_path / "run")
    interrupt_after_a_checkpoint(run, monkeypatch)
    assert read_run(run) == read_run(shapes_run)
    train_clarity((255 - DATA[0], DATA[1]), run, epochs=2)
    assert "starting afresh" in caplog.text


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"thesis\.txt"):
        train_clarity(DATA, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((DATA[0], None), "no labels"),
        ((DATA[0][::3], DATA[1][::3]), "two classes"),
        ((DATA[0][:9], DATA[1][:9]), "too few"),
    ],
)
def test_unusable_data_is_refused(tmp_path, data, message):
    with pytest.raises(cfx.Error, match=message):
        train_clarity(data, tmp_path / "run")


@pytest.mark.parametrize("shape", [(28, 28, 1), (33, 47, 3), (128, 9, 1), (128, 128, 3)])
def test_the_vae_keeps_the_shape_of_any_picture(shape):
    model = ClarityModel(Architecture.for_images(shape, 2))
    images = torch.rand(2, shape[2], *shape[:2])
    assert model.decoder(model.encoder(images)).shape == images.shape


def test_exactly_the_units_that_never_fire_are_cut_off(shapes_model):
    fires = (shapes_model.encoder.trunk(to_unit(torch.tensor(shapes(600)[0]))) > 0).sum(0)
    read = shapes_model.encoder.mean.weight.any(0)
    assert not read[fires == 0].any()
    assert (fires == 0).any()
    assert read[fires > 60].all()  # A few of the images were held out.
