"""`cfx-train countex`: from a classifier, images and concepts to a run."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor, nn

from cfx_runtime.datasets.labels import Labelling, LabelMap
from cfx_runtime.errors import InputError, unknown_name
from cfx_runtime.warning_codes import SHEET_FILE
from cfx_training.countex import concepts as wording
from cfx_training.countex.activation_vectors import ConceptImages
from cfx_training.countex.clip import DEFAULT_CLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.concept_scores import Evidence
from cfx_training.countex.domain_fit import checked_fit, sample_to_judge
from cfx_training.countex.embeddings import archives_in, readable
from cfx_training.countex.grounding import GROUNDING_FILE, Grounding, fit_at_positions
from cfx_training.countex.library import (
    cue_prompts,
    domain_concepts,
    domains_seen,
    relevant_concepts,
    subject_of,
)
from cfx_training.countex.projectors import ProjectorKind, fit_projectors, projector_quality
from cfx_training.countex.split_model import SplitModel
from cfx_training.countex.stored import DOMAIN_FIT, Vocabulary
from cfx_training.countex.word_sheet import word_sheet
from cfx_training.data.data_sets import Split
from cfx_training.data.sources import DataSource, read_data
from cfx_training.patches.image_pass import Observer
from cfx_training.patches.stored import Model
from cfx_training.runs import RunIndex, check_run_folder, read_run, tensor_file, write_run
from cfx_training.torch_devices import plain_torch, training_device
from cfx_training.user_model.accuracy import check_class_order, labelled_accuracy, one_answer
from cfx_training.user_model.distribution import Distribution
from cfx_training.user_model.loading.sigmoids import before_sigmoid
from cfx_training.user_model.loading.specs import ClassifierSpec, classifier_and_data

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]

_FEWEST_IMAGES = 32


@plain_torch()
def train_countex(
    data: DataSource,
    out: Location,
    classifier: ClassifierSpec,
    *,
    clip: str | None = None,
    concepts: wording.ConceptSource | None = None,
    domains: Sequence[str] = (),
    templates: str | Mapping[str, str] | None = None,
    neutral: str | None = None,
    subject: str | None = None,
    fit_head: bool = False,
    projector: ProjectorKind = "ridge",
    features: Location | Iterable[Location] = (),
    concept_images: Location | None = None,
    reuse: Location | None = None,
    patches: bool = False,
    seed: int = 0,
    device: str = "cpu",
    labels: Location | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    label_map: LabelMap | None = None,
) -> dict[str, float]:
    """Build the concept bank and the projectors, write the run to `out`, and return its quality.

    Embeddings are cached, so repeating an interrupted call is quick. Progress is logged at INFO.

    Args:
        data: A path, a pair of arrays (images, labels), or a data set of (image, label) items.
            Only a fitted head needs the labels.
        out: A new or empty folder, or an earlier run, which is replaced once training ends.
        classifier: The model to explain: a SPEC, a module, or a mapping with the keys of a TOML
            file. `"linear"` fits a probe on CLIP.
        clip: `open_clip:MODEL/WEIGHTS` or `hf:NAME`. By default SigLIP B/16.
        concepts: A text file, a `name,category` CSV, or the names themselves. Without these or
            `domains`, the library's concepts that suit the images are used. Images that fit none
            of its domains, such as scans, are then refused.
        domains: Domains of the library to take whole, such as `"animals"`.
        templates: A prompt with `{}` for the concept, or one for each category.
        neutral: The prompt that concept directions start from.
        subject: The templates' word for what is shown. By default CLIP picks it.
        fit_head: Replace the classifier's head by a linear one, fitted to the labels.
        projector: `"ridge"`, or the paper's `"mlp"`.
        features: Precomputed embeddings: `.npz` files, or folders of them.
        concept_images: A folder of examples for each concept, for the `cce` baseline.
        reuse: A run whose concepts, prompts and CLIP embeddings are kept.
        patches: Also keep some of the training pictures, for the method `patch`.
        seed: Settles the held-out images and the projectors' first weights.
        device: Where PyTorch works: `"cpu"`, `"cuda"`, `"cuda:N"`, or `"auto"` for any GPU.
        labels, file_column, label_column, label_map: As for `cfx_runtime.audit`.

    Raises:
        ValueError: A setting, the data, a concept, a model or the run to reuse cannot be used.
        FileNotFoundError: The data, or a file that it or another argument names, is not there.
        FileExistsError: `out` holds files that cfx did not write.
    """
    check_run_folder(Path(out))
    if projector not in get_args(ProjectorKind):
        raise unknown_name("projector", projector, get_args(ProjectorKind))
    archives = archives_in([features] if isinstance(features, str | os.PathLike) else features)
    prompts = wording.Prompts(neutral, wording.templates_by_category(templates), subject)
    chosen = [] if concepts is None else wording.read_concepts(concepts)
    if domains:
        chosen = wording.merged([*chosen, *domain_concepts(domains)])
        prompts = replace(prompts, subject=subject or subject_of(domains))
    place = training_device(device)
    space = ClipSpace(clip or DEFAULT_CLIP)
    if reuse is not None:
        earlier, space = Vocabulary.read(read_run(reuse))
        if clip is not None:
            space.spec = clip
            _ = space.clip  # Loading it refuses other weights than the run's.
        chosen = chosen or list(earlier.concepts)
        prompts = wording.Prompts(
            prompts.neutral or earlier.prompts.neutral,
            prompts.templates or earlier.prompts.templates,
            prompts.subject or earlier.prompts.subject,
        )
    space.device = place
    prompts.check_categories(chosen)
    texts = [prompts.neutral_prompt, *map(prompts.of, chosen)]

    labelling = Labelling(labels, file_column, label_column, label_map)
    if on_clip := classifier == "linear":
        loaded, dataset = None, read_data(data, labelling)
    else:
        loaded, dataset = classifier_and_data(classifier, data, labelling, fit_head)
    _check_count(len(dataset.train), 1)
    names = dataset.classes() if fit_head or on_clip else dataset.label_names()
    space.check_lengths(texts)
    if loaded is None:
        model = SplitModel.of_clip(space.clip.image_encoder, names)
    else:
        model = SplitModel.of_classifier(loaded, names, fit_head)
    model = replace(model, device=place)
    reading = model.classifier.preprocessing.reading
    examples = None if concept_images is None else ConceptImages.read(Path(concept_images), reading)
    (train, train_keys), (held_out, held_keys) = (
        readable(x, reading) for x in dataset.splits(seed)
    )
    _check_count(len(train) + len(held_out), min(len(train), len(held_out)))
    model.compare_with_the_file(train.images)

    images = dict(zip(train_keys + held_keys, [*train.images, *held_out.images], strict=True))
    fit = None
    # A run can be reused where its CLIP is not at hand, and an early one has no cues.
    if reuse is None or clip is not None or space.knows(cue_prompts()):
        judged = {key: images[key] for key in sample_to_judge(train_keys)}
        sample = _stacked(space.of_images(judged, archives, reading), [*judged])
        fit = checked_fit(space, sample, has_concepts=bool(chosen))
    else:
        log.warning("warning: to check that CLIP knows the field of these images, add --clip")
    embedded = space.of_images(images, archives, reading)
    pooled = embedded if on_clip else model.pooled_embedder().all(images, archives, unit=False)
    train, train_keys = _with_a_class(model, train, train_keys, pooled)
    held_out, held_keys = _with_a_class(model, held_out, held_keys, pooled)
    p, held_p = _stacked(embedded, train_keys), _stacked(embedded, held_keys)
    f, held_f = _stacked(pooled, train_keys), _stacked(pooled, held_keys)
    if not (chosen and prompts.subject):
        seen = domains_seen(space, p)
        prompts = replace(prompts, subject=prompts.subject or subject_of(seen))
        chosen = chosen or relevant_concepts(space, p, seen, prompts)
    log.info(f"prompts such as {prompts.of(chosen[0])!r}, against {prompts.neutral_prompt!r}")
    bank = wording.concept_bank(space, chosen, prompts)
    top = model.top or model.fitted_top(f, torch.from_numpy(train.indices(model.classes)))

    top, decision = before_sigmoid(top, model.classifier.decision)
    samples, rows = model.samples(held_out.images, held_f)
    predictions = decision.said(decision.logits(top.onnx(samples)))
    sampled = held_out.subset(rows.tolist())
    if problem := one_answer(predictions, sampled, model.classes):
        log.warning(f"warning: among those held out, {problem}")
    quality = labelled_accuracy(predictions, sampled, model.classes)
    fitted = () if on_clip else fit_projectors(projector, f, p, seed, place)
    projectors = nn.ModuleList(fitted)
    if projectors:
        quality |= projector_quality(projectors[0], projectors[1], held_f, held_p)

    keyed = [*zip(train_keys, train.images, strict=True)]
    predicted = decision.said(decision.logits(model.outputs(top, keyed, f)))
    labelled = (predicted, train) if train.labels else (predictions, sampled)
    check_class_order(*labelled, model.classes)
    grounding = Grounding(
        p,
        predicted,
        Distribution.fit(f, seed),
        fit_at_positions(model, keyed, f, next(iter(fitted), None)),
    )
    vocabulary = Vocabulary(space.spec, space.digest, prompts, tuple(chosen))
    description, files = vocabulary.stored(space, bank)
    description |= {"decision": asdict(decision), "places": model.spatial_axes, "seed": seed}
    description[DOMAIN_FIT] = fit
    projected = projectors[0](f) if projectors else f
    strengths = Evidence(grounding, bank, projected, len(model.classes)).of_projected
    words = [concept.name for concept in chosen]
    files |= {
        SHEET_FILE: word_sheet(words, projected, strengths, train.images, reading),
        **model.stored_bottom.files("bottom"),
        **top.files("top"),
        "projectors.pt": tensor_file(projectors.state_dict()),
        GROUNDING_FILE: grounding.file(train_keys),
        "samples.pt": tensor_file({"held_out": samples}),
    }
    if examples:
        unseen = {key: image for key, image in examples.images.items() if key not in pooled}
        vectors = pooled | model.pooled_embedder().all(unseen, (), unit=False)
        description["cce_concepts"] = list(examples.examples)
        files["cce.pt"] = tensor_file({"bank": examples.directions(vectors)})
    preprocessing = model.classifier.preprocessing
    if patches:
        observer = Observer(model.stored_bottom, preprocessing)
        predict = Model(model.stored_bottom, top, decision).predicted
        observed = observer.observe_sample(dataset.train, predict, len(model.classes), seed)
        kept = observer.patches(observed, observed.kept, model.classes, seed)
        description, files = description | kept.description(), files | kept.files()
    index = RunIndex("countex", model.classes, preprocessing, description, quality)
    write_run(Path(out), replace(index, weight_digests=model.classifier.weight_digests), files)
    return quality


@plain_torch()
def add_concepts(
    run: Location, concepts: wording.ConceptSource, *, out: Location | None = None
) -> None:
    """Add concepts to a CounTEX run, in place or as a new run. It embeds only their prompts.

    Args:
        run: The run's folder. Export it again afterwards.
        concepts: A text file, a `name,category` CSV, or the names themselves.
        out: Where to write the new run. By default `run` is replaced.

    Raises:
        ValueError: The run is damaged or is not CounTEX's, a concept cannot be used, or the run's
            CLIP cannot be loaded with the same weights.
        FileNotFoundError: The run or the file of concepts is not there.
        FileExistsError: `out` holds files that cfx did not write.
    """
    folder = Path(out or run)
    check_run_folder(folder)
    trained = read_run(run)
    vocabulary, space = Vocabulary.read(trained)
    chosen = wording.merged([*vocabulary.concepts, *wording.read_concepts(concepts)])
    bank = wording.concept_bank(space, chosen, vocabulary.prompts)
    description, files = replace(vocabulary, concepts=tuple(chosen)).stored(space, bank)
    index = replace(trained.index, model=trained.index.model | description)
    write_run(folder, index, trained.files | files)
    if SHEET_FILE in trained.files:
        log.info(f"{SHEET_FILE} lacks the new words; for them, train again with --reuse")


def _check_count(images: int, smaller_split: int) -> None:
    if images < _FEWEST_IMAGES or not smaller_split:
        raise InputError(
            f"too few readable images ({images}) to train on and hold out; CounTEX needs "
            f"{_FEWEST_IMAGES} to run, and a thousand or more to do well"
        )


def _with_a_class(
    model: SplitModel, split: Split, keys: list[str], pooled: Mapping[str, Tensor]
) -> tuple[Split, list[str]]:
    """One row of NaN would spread through everything that is fitted."""
    outputs = _stacked(pooled, keys)
    if model.top:
        keyed = [*zip(keys, split.images, strict=True)]
        outputs = torch.cat([outputs, model.outputs(model.top, keyed, outputs).flatten(1)], 1)
    kept, rows = split.with_a_class(outputs)
    return kept, [keys[row] for row in rows]


def _stacked(vectors: Mapping[str, Tensor], keys: Sequence[str]) -> Tensor:
    return torch.stack([vectors[key] for key in keys])
