"""`cfx-train clarity`: from images to a run."""

import logging
import os
from pathlib import Path

import torch
from torch import Tensor

from cfx_runtime.datasets.labels import Labelling, LabelMap, Location
from cfx_runtime.errors import InputError
from cfx_runtime.warning_codes import ensemble_warnings
from cfx_training.clarity.baselines import fit_baselines
from cfx_training.clarity.ensemble import accuracy, choose_ensemble
from cfx_training.clarity.label_arrays import chance, membership
from cfx_training.clarity.networks import Architecture, ClarityModel, are_photographs
from cfx_training.clarity.stored import ClarityRun, read_model
from cfx_training.clarity.training_set import TrainingSet
from cfx_training.clarity.vae_training import default_epochs, fit_vae
from cfx_training.data.data_sets import fingerprint
from cfx_training.data.sizing import for_own_model, preprocessing_for
from cfx_training.data.sources import DataSource, read_data
from cfx_training.fitting import Checkpoint, in_batches
from cfx_training.pixels import to_unit
from cfx_training.runs import CHECKPOINT_FILE, Run, RunIndex, check_run_folder, read_run, write_run
from cfx_training.torch_devices import plain_torch, training_device
from cfx_training.user_model.loading.specs import ClassifierSpec, classifier_and_data

log = logging.getLogger(__name__)

_KEPT_IMAGES = 1000
_KEPT_BYTES = 1 << 24


@plain_torch()
def train_clarity(
    data: DataSource,
    out: str | os.PathLike[str],
    *,
    epochs: int | None = None,
    size: int | None = None,
    classifier: ClassifierSpec | None = None,
    reuse: str | os.PathLike[str] | None = None,
    baselines: bool = False,
    adversarial: bool = False,
    seed: int = 0,
    device: str = "cpu",
    labels: Location | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    label_map: LabelMap | None = None,
) -> dict[str, float]:
    """Fit the VAE and the ensemble, write the run to `out`, and return its held-out quality.

    Repeating an interrupted call resumes it. Progress is logged at INFO.

    Args:
        data: A path, a pair of arrays (images, labels), or a data set of (image, label) items.
        out: A new or empty folder, or an earlier run, which is replaced once training ends.
        epochs: Passes of the VAE. By default 18 to 80, more for less data.
        size: The pictures' longer side, 8 to 128 pixels. A classifier settles it instead.
        classifier: The model to explain: a SPEC, a module, or a mapping with the keys of a TOML
            file. The ensemble then learns its answers, so `data` needs no labels.
        reuse: A run of the same images and seed, whose VAE is kept.
        baselines: Also train the image classifiers of the baseline methods.
        adversarial: Train the classifiers against FGSM.
        seed: Settles the held-out images, the first weights and the order of the batches.
        device: Where PyTorch works: `"cpu"`, `"cuda"`, `"cuda:N"`, or `"auto"` for any GPU.
        labels, file_column, label_column, label_map: As for `cfx_runtime.audit`.

    Raises:
        ValueError: A setting, the data, the classifier or the run to reuse cannot be used.
        FileNotFoundError: The data, or a file that it or the classifier names, is not there.
        FileExistsError: `out` holds files that cfx did not write.
    """
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs must be 1 or more, not {epochs}")
    if size is not None and classifier is not None:
        raise InputError("the classifier's own input settles the size; leave size out")
    place = training_device(device)
    folder = Path(out)
    check_run_folder(folder)
    earlier = None if reuse is None else read_run(reuse)
    labelling = Labelling(labels, file_column, label_column, label_map)
    if classifier is None:
        dataset, weight_digests = read_data(data, labelling), {}
        training_set = TrainingSet.from_labels(
            dataset, for_own_model(preprocessing_for(dataset.train, size)), seed
        )
    else:
        # The VAE draws in 8 bits, so a file that needs more is refused.
        loaded, dataset = classifier_and_data(classifier, data, labelling, keep_16_bits=False)
        weight_digests = loaded.weight_digests
        training_set = TrainingSet.from_classifier(dataset, loaded, seed, place)

    pixels, classes = training_set.pixels, len(training_set.classes)
    truths, images_digest = training_set.labels.to(place), fingerprint(pixels.numpy())
    fitted, tuning = training_set.fitting_and_tuning_rows(seed)
    architecture = Architecture.for_images(
        training_set.preprocessing.shape, classes, are_photographs(pixels)
    )
    epochs = epochs or default_epochs(len(pixels), architecture)
    log.info(
        f"{len(pixels)} images of {classes} classes, shape {architecture.image_shape}, "
        f"latent {architecture.latent}, on {place}"
    )
    torch.manual_seed(seed)
    model = ClarityModel(architecture).to(place)
    reused = earlier and earlier.index.files["model.pt"]
    key = fingerprint(
        images_digest, training_set.labels.numpy(), architecture, epochs, seed, reused
    )
    checkpoint = Checkpoint(folder / CHECKPOINT_FILE, key)
    if earlier:
        _take_vae(model, earlier, images_digest)
    else:
        fit_vae(model, pixels[fitted], truths[fitted], epochs, seed, checkpoint)

    latents = in_batches(
        lambda batch: model.encoder(to_unit(batch.to(place))), pixels, title="encoding"
    )
    train_pair, tuning_pair = ((latents[rows], truths[rows]) for rows in (fitted, tuning))
    model.ensemble, chosen = choose_ensemble(
        architecture, train_pair, tuning_pair, epochs, adversarial, seed, checkpoint
    )
    quality = _quality(model, training_set, place)
    for warning in ensemble_warnings(quality, classes):
        log.warning(warning.message)
    kept = min(_KEPT_IMAGES, max(8, _KEPT_BYTES // pixels[0].numel()))
    stored = ClarityRun(
        model,
        torch.stack([latents[has].mean(0).nan_to_num() for has in membership(truths, classes).T]),
        training_set.held_pixels[torch.randperm(len(training_set.held_pixels))[:kept]],
        training_set.classifier,
        fit_baselines(architecture, pixels, truths, epochs, adversarial, seed)
        if baselines
        else None,
    )
    settings = {"epochs": epochs, "seed": seed, "images_digest": images_digest}
    description = stored.description() | chosen | settings
    index = RunIndex(
        "clarity",
        training_set.classes,
        training_set.preprocessing,
        description,
        quality,
        weight_digests=weight_digests,
    )
    write_run(folder, index, stored.files())
    return quality


def _take_vae(model: ClarityModel, earlier: Run, images_digest: str) -> None:
    source = read_model(earlier)
    if earlier.index.model["images_digest"] != images_digest:
        raise InputError(
            "the run to reuse was trained on other images, or with another size, crop or seed; "
            "train without reuse"
        )
    model.encoder.load_state_dict(source.encoder.state_dict())
    model.decoder.load_state_dict(source.decoder.state_dict())
    log.info("the VAE is the earlier run's")


def _quality(
    model: ClarityModel, training_set: TrainingSet, device: torch.device
) -> dict[str, float]:
    def squared_error(batch: Tensor) -> Tensor:
        images = to_unit(batch.to(device))
        errors: Tensor = (model.decoder(model.encoder(images)) - images).square().mean((1, 2, 3))
        return errors

    pixels = training_set.held_pixels
    latents = in_batches(
        lambda batch: model.encoder(to_unit(batch.to(device))), pixels, title="encoding"
    )
    share = accuracy(model.ensemble, (latents, training_set.held_labels.to(device)))
    return training_set.quality | {
        "ensemble_agreement" if training_set.classifier else "accuracy": share,
        "chance": chance(training_set.held_labels),
        "reconstruction_mse": in_batches(squared_error, pixels, title="reconstructing")
        .mean()
        .item(),
    }
