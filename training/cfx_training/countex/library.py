"""The concepts that ship with cfx, and the choice of those that suit a set of images."""

import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

import torch
from torch import Tensor

from cfx_runtime.commands.reporting import note
from cfx_runtime.errors import unknown_name
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.concepts import Concept, Prompts, concept_bank, merged

_GENERAL = "general"
_SHARE_TO_COUNT = 0.08
_SHARE_TO_NAME_THE_SUBJECT = 0.8
_TOP_CONCEPTS_OF_AN_IMAGE = 8
_SHARE_OF_IMAGES_WITH_A_CONCEPT = 0.005


@dataclass(frozen=True)
class Domain:
    subject: str
    cues: list[str]
    concepts: list[Concept]


def read_library() -> dict[str, Domain]:
    tables = tomllib.loads(files(__package__).joinpath("library.toml").read_text("utf-8"))
    return {
        name: Domain(
            table.pop("subject"),
            table.pop("cues"),
            [Concept(text, category) for category, texts in table.items() for text in texts],
        )
        for name, table in tables.items()
    }


def domain_concepts(names: Sequence[str], prompts: Prompts) -> tuple[list[Concept], Prompts]:
    """The general concepts and those of the domains. A single domain names the subject."""
    library = read_library()
    for name in set(names) - library.keys():
        raise unknown_name("domain", name, library)
    concepts = merged(c for name in (_GENERAL, *names) for c in library[name].concepts)
    if len(specific := set(names) - {_GENERAL}) == 1:
        prompts = replace(prompts, subject=library[specific.pop()].subject)
    return concepts, prompts


def relevant_concepts(
    space: ClipSpace, images: Tensor, prompts: Prompts
) -> tuple[list[Concept], Prompts]:
    """Of the domains that CLIP sees in the images, the concepts that stand out in some of them."""
    cues = [(name, cue) for name, domain in read_library().items() for cue in domain.cues]
    nearest = (images @ space.of_prompts([f"a photo of {cue}" for _, cue in cues]).T).argmax(1)
    shares = Counter(cues[index][0] for index in nearest.tolist())
    (main, most), *_ = ranked = shares.most_common()
    domains = [name for name, count in ranked if count >= _SHARE_TO_COUNT * len(images)]
    if most >= _SHARE_TO_NAME_THE_SUBJECT * len(images):
        domains = [main]
    concepts, prompts = domain_concepts(domains, prompts)
    presence = images @ concept_bank(space, concepts, prompts).T
    mentions = torch.bincount(
        presence.topk(_TOP_CONCEPTS_OF_AN_IMAGE).indices.flatten(), minlength=len(concepts)
    )
    # Colours stay: their absence from every image is what makes "more red" a telling answer.
    kept = [
        concept
        for concept, count in zip(concepts, mentions.tolist(), strict=True)
        if count > _SHARE_OF_IMAGES_WITH_A_CONCEPT * len(images) or concept.category == "color"
    ]
    note(f"chose {len(kept)} concepts from the library's domains: {', '.join(domains)}")
    return kept, prompts
