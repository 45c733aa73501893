"""`cfx-train countex`: from a classifier, images and concepts to a run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor, nn

from cfx_runtime.errors import InputError, unknown_name
from cfx_training.classifiers.accuracy import labelled_accuracy
from cfx_training.classifiers.programs import thaw
from cfx_training.classifiers.specs import ClassifierSpec, load_classifier
from cfx_training.countex import concepts as wording
from cfx_training.countex.clip import DEFAULT_CLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.embeddings import archives_in, readable
from cfx_training.countex.library import domain_concepts, relevant_concepts
from cfx_training.countex.projectors import ProjectorKind, fit_projectors, nmse
from cfx_training.countex.stored import Vocabulary
from cfx_training.countex.subject import Subject
from cfx_training.data.layouts import DataSource, read_data
from cfx_training.data.splits import Data
from cfx_training.runs import RunIndex, check_run_folder, read_run, tensor_file, write_run

Location = str | os.PathLike[str]

_FEWEST_IMAGES = 32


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
    fit_head: bool = False,
    projector: ProjectorKind = "ridge",
    features: Location | Iterable[Location] = (),
    reuse: Location | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Build the concept bank and the projectors, write the run to `out`, and return its quality.

    `classifier` is a SPEC, a module, or a mapping with the keys of a TOML file. `templates` is one
    template, or one for each category. docs/countex.md describes the rest.
    """
    check_run_folder(Path(out))
    if projector not in get_args(ProjectorKind):
        raise unknown_name("projector", projector, get_args(ProjectorKind))
    archives = archives_in([features] if isinstance(features, str | os.PathLike) else features)
    prompts = wording.Prompts(neutral, wording.templates_by_category(templates))
    chosen = [] if concepts is None else wording.read_concepts(concepts)
    if domains:
        from_library, prompts = domain_concepts(domains, prompts)
        chosen = wording.merged([*chosen, *from_library])
    space = ClipSpace(clip or DEFAULT_CLIP)
    if reuse is not None:
        earlier, space = Vocabulary.read(read_run(reuse))
        if clip is not None:
            space.spec = clip
            _ = space.clip  # Loading it refuses other weights than the run's.
        if not chosen and prompts == wording.Prompts():
            chosen, prompts = list(earlier.concepts), earlier.prompts
    texts = [prompts.neutral_prompt, *map(prompts.of, chosen)]

    dataset, on_clip = read_data(data), classifier == "linear"
    _check_count(len(dataset.train), 1)
    labels = _labels(dataset, needed=fit_head or on_clip)
    space.check_lengths(texts)
    if on_clip:
        subject = Subject.of_clip(space.clip.image_encoder, labels)
    else:
        subject = Subject.of_classifier(
            load_classifier(classifier, dataset.train), labels, fit_head
        )
    (train, train_keys), (held_out, held_keys) = map(readable, dataset.splits(seed))
    _check_count(len(train) + len(held_out), min(len(train), len(held_out)))

    images = dict(zip(train_keys + held_keys, [*train.images, *held_out.images], strict=True))
    embedded = space.of_images(images, archives)
    pooled = embedded if on_clip else subject.pooled_embedder().all(images, archives, unit=False)
    p, held_p = _stacked(embedded, train_keys), _stacked(embedded, held_keys)
    f, held_f = _stacked(pooled, train_keys), _stacked(pooled, held_keys)
    if not chosen:
        chosen, prompts = relevant_concepts(space, p, prompts)
    bank = wording.concept_bank(space, chosen, prompts)
    if subject.top is None:
        subject = subject.with_fitted_head(f, torch.from_numpy(train.indices(subject.classes)))

    top, decision = subject.frozen_top(), subject.classifier.decision
    samples, rows = subject.samples(held_out.images, held_f)
    votes = decision.logits(thaw(top)(samples)) - decision.handicaps(len(subject.classes))
    quality = labelled_accuracy(votes.argmax(1), held_out.subset(rows.tolist()), subject.classes)
    projectors = nn.ModuleList([] if on_clip else fit_projectors(projector, f, p, seed))
    if projectors:
        quality["projector_nmse"] = nmse(projectors[0](held_f), held_p)
        quality["inverse_projector_nmse"] = nmse(projectors[1](held_p), held_f)

    vocabulary = Vocabulary(space.spec, space.digest, prompts, tuple(chosen))
    description, files = vocabulary.stored(space, bank)
    description |= {"decision": asdict(decision), "seed": seed}
    files |= {
        "bottom.pt2": subject.frozen_bottom,
        "top.pt2": top,
        "projectors.pt": tensor_file(projectors.state_dict()),
        "samples.pt": tensor_file({"held_out": samples}),
    }
    preprocessing = subject.classifier.preprocessing
    write_run(
        Path(out), RunIndex("countex", subject.classes, preprocessing, description, quality), files
    )
    return quality


def add_concepts(
    run: Location, concepts: wording.ConceptSource, *, out: Location | None = None
) -> None:
    """Add concepts to a CounTEX run, in place or as a new run. It embeds only their prompts."""
    check_run_folder(folder := Path(out or run))
    trained = read_run(run)
    vocabulary, space = Vocabulary.read(trained)
    chosen = wording.merged([*vocabulary.concepts, *wording.read_concepts(concepts)])
    bank = wording.concept_bank(space, chosen, vocabulary.prompts)
    description, files = replace(vocabulary, concepts=tuple(chosen)).stored(space, bank)
    index = replace(trained.index, model=trained.index.model | description)
    write_run(folder, index, trained.files | files)


def _labels(dataset: Data, needed: bool) -> tuple[str, ...]:
    usable = len(set(dataset.train.labels or ())) > 1
    return dataset.classes() if needed else Data(dataset.train).classes() if usable else ()


def _check_count(images: int, smaller_split: int) -> None:
    if images < _FEWEST_IMAGES or not smaller_split:
        raise InputError(
            f"too few readable images ({images}) to train on and hold out; CounTEX needs "
            f"{_FEWEST_IMAGES} to run, and a thousand or more to do well"
        )


def _stacked(vectors: Mapping[str, Tensor], keys: Sequence[str]) -> Tensor:
    return torch.stack([vectors[key] for key in keys])
