"""`cfx-train clarity`: from labelled images to a run."""

import os
from pathlib import Path

import torch
from torch import Tensor

from cfx_runtime.commands.reporting import note
from cfx_runtime.errors import InputError
from cfx_training.clarity.ensemble import accuracy, choose_ensemble
from cfx_training.clarity.models import Architecture, ClarityModel, to_unit
from cfx_training.clarity.stored import ClarityRun
from cfx_training.clarity.vae import default_epochs, fit_vae
from cfx_training.data.layouts import DataSource, read_data
from cfx_training.data.sizing import preprocessing_for
from cfx_training.data.splits import fingerprint, set_aside
from cfx_training.fitting import Checkpoint, in_batches, training_device
from cfx_training.runs import CHECKPOINT_FILE, RunIndex, check_run_folder, write_run

_FEWEST_IMAGES = 20
_TUNING_IMAGES = 3000
_KEPT_FOR_EXPORT = 1000


def train_clarity(
    data: DataSource,
    out: str | os.PathLike[str],
    *,
    epochs: int | None = None,
    size: int | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Fit the VAE and the ensemble, write the run to `out`, and return its held-out quality.

    `data` is a path, a pair of arrays (images, labels), or a data set of (image, label) items.
    `size` is the longer side of the pictures. Repeating an interrupted call resumes it.
    """
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs must be 1 or more, not {epochs}")
    check_run_folder(folder := Path(out))
    dataset = read_data(data)
    classes = dataset.classes()
    preprocessing = preprocessing_for(dataset.train, size)
    (train_pixels, train), (held_pixels, held_out) = (
        split.read(preprocessing) for split in dataset.splits(seed)
    )
    for name in set(classes) - set(train.labels or ()):
        raise InputError(f"class {name!r} has no readable training image")
    fitted, tuning = set_aside(train, min(0.05, _TUNING_IMAGES / len(train)), seed)
    if len(train) < _FEWEST_IMAGES or not tuning or not held_out:
        raise InputError(
            f"too few readable images: {len(train)} to train on and {len(held_out)} held out; "
            f"Clarity needs {_FEWEST_IMAGES} to run, and thousands to do well"
        )

    device = training_device()
    architecture = Architecture.for_images(preprocessing.shape, len(classes))
    epochs = epochs or default_epochs(len(train))
    note(
        f"{len(train)} images of {len(classes)} classes, shape {preprocessing.shape}, "
        f"latent {architecture.latent}, on {device}"
    )
    pixels = torch.from_numpy(train_pixels)
    labels = torch.from_numpy(train.indices(classes)).to(device)
    key = fingerprint(train_pixels, train.indices(classes), architecture, epochs, seed)
    torch.manual_seed(seed)
    model = ClarityModel(architecture).to(device)
    checkpoint = Checkpoint(folder / CHECKPOINT_FILE, key)
    fit_vae(model, pixels[fitted], labels[fitted], epochs, seed, checkpoint)

    latents = in_batches(lambda batch: model.encoder(to_unit(batch.to(device))), pixels)
    train_pair, tuning_pair = ((latents[rows], labels[rows]) for rows in (fitted, tuning))
    model.ensemble, noise = choose_ensemble(architecture, train_pair, tuning_pair, epochs, seed)

    held = torch.from_numpy(held_pixels)
    quality = _quality(model, held, torch.from_numpy(held_out.indices(classes)).to(device))
    class_latents = torch.stack([latents[labels == c].mean(0) for c in range(len(classes))])
    stored = ClarityRun(model, class_latents, held[torch.randperm(len(held))[:_KEPT_FOR_EXPORT]])
    description = stored.description() | {"noise": noise, "epochs": epochs, "seed": seed}
    index = RunIndex("clarity", classes, preprocessing, description, quality)
    write_run(folder, index, stored.files())
    return quality


def _quality(model: ClarityModel, pixels: Tensor, labels: Tensor) -> dict[str, float]:
    def squared_error(batch: Tensor) -> Tensor:
        images = to_unit(batch.to(labels.device))
        errors: Tensor = (model.decoder(model.encoder(images)) - images).square().mean((1, 2, 3))
        return errors

    latents = in_batches(lambda batch: model.encoder(to_unit(batch.to(labels.device))), pixels)
    return {
        "accuracy": accuracy(model.ensemble, (latents, labels)),
        "reconstruction_mse": in_batches(squared_error, pixels).mean().item(),
    }
