"""The concepts that ship with cfx, and the choice of those that suit a set of images."""

import logging
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import torch
from torch import Tensor

from cfx_runtime.errors import check_known
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.concepts import PAPER_SUBJECT, Concept, Prompts, concept_bank, merged

log = logging.getLogger(__name__)

_GENERAL, _SHORTCUTS = "general", "shortcuts"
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


def domain_concepts(names: Sequence[str]) -> list[Concept]:
    """The general concepts, those of the domains, and what shortcuts are made of."""
    library = read_library()
    check_known("domain", names, library)
    wanted = (_GENERAL, *names, _SHORTCUTS)
    return merged(concept for name in wanted for concept in library[name].concepts)


def subject_of(domains: Sequence[str]) -> str:
    specific = set(domains) - {_GENERAL, _SHORTCUTS}
    return read_library()[specific.pop()].subject if len(specific) == 1 else PAPER_SUBJECT


def cue_prompts() -> dict[str, str]:
    """Each with its domain."""
    return {f"a photo of {cue}": name for name, x in read_library().items() for cue in x.cues}


def domains_seen(space: ClipSpace, images: Tensor) -> list[str]:
    """The domains that CLIP finds in many of the images, or the one that it finds in nearly all."""
    cues, names = zip(*cue_prompts().items(), strict=True)
    nearest = (images @ space.of_prompts(cues).T).argmax(1)
    (main, most), *_ = ranked = Counter(names[index] for index in nearest.tolist()).most_common()
    if most >= _SHARE_TO_NAME_THE_SUBJECT * len(images):
        return [main]
    return [name for name, count in ranked if count >= _SHARE_TO_COUNT * len(images)]


def relevant_concepts(
    space: ClipSpace, images: Tensor, domains: Sequence[str], prompts: Prompts
) -> list[Concept]:
    """Of the domains' concepts, those that stand out in some of the images."""
    concepts = domain_concepts(domains)
    presence = images @ concept_bank(space, concepts, prompts).T
    mentions = torch.bincount(
        presence.topk(_TOP_CONCEPTS_OF_AN_IMAGE).indices.flatten(), minlength=len(concepts)
    )
    # Colours stay: their absence from every image is what makes "more red" a telling answer.
    # A shortcut may be on few images, or only on those that the model meets later.
    shortcuts = {concept.name for concept in read_library()[_SHORTCUTS].concepts}
    kept = [
        concept
        for concept, count in zip(concepts, mentions.tolist(), strict=True)
        if count > _SHARE_OF_IMAGES_WITH_A_CONCEPT * len(images)
        or concept.category == "color"
        or concept.name in shortcuts
    ]
    log.info(f"chose {len(kept)} concepts from the library's domains: {', '.join(domains)}")
    return kept
