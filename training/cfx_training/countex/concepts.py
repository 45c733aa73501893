"""Concepts, their prompts, and the bank of directions V_CLIP."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from torch import Tensor
from torch.nn import functional

from cfx_runtime.datasets.csv_files import find_table, read_table, read_text
from cfx_runtime.errors import InputError, unknown_name
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.data.name_lists import listed_names

ConceptSource = str | os.PathLike[str] | Sequence[str]

NO_CATEGORY = ""
PAPER_SUBJECT = "object"
# Table 1 of the paper, with its word "object" left open, and articles, which raise the AUROC.
# The last three are not the paper's: they word what shortcuts are made of.
_PAPER_TEMPLATES = {
    NO_CATEGORY: "A photo of a {} SUBJECT",
    "color": "A photo of a {} SUBJECT",
    "texture": "A photo of a {} SUBJECT",
    "scene": "A photo of a SUBJECT on {}",
    "material": "A photo of a SUBJECT made of {}",
    "part": "A photo of a SUBJECT containing {}",
    "object": "A photo of a SUBJECT along with {}",
    "overlay": "A photo of a SUBJECT with {} on the picture",
    "quality": "A photo of a SUBJECT with {}",
    "likeness": "{} of a SUBJECT",
}
_NEUTRAL = "A photo of a SUBJECT"
_MOST_CONCEPTS = 20_000


@dataclass(frozen=True)
class Concept:
    name: str
    category: str = NO_CATEGORY


@dataclass(frozen=True)
class Prompts:
    """The user's `templates` are by category. Theirs for `NO_CATEGORY` covers all the others.

    `subject` is `None` until the user or the images have named one.
    """

    neutral: str | None = None
    templates: dict[str, str] = field(default_factory=dict)
    subject: str | None = None

    def __post_init__(self) -> None:
        for template in self.templates.values():
            if "{}" not in template:
                raise InputError(f"the template {template!r} has no {{}} for the concept")

    @property
    def neutral_prompt(self) -> str:
        return self._about_the_subject(self.neutral or self._with_article(_NEUTRAL))

    def of(self, concept: Concept) -> str:
        template = self.templates.get(concept.category) or self.templates.get(NO_CATEGORY)
        if template is None:
            if concept.category not in _PAPER_TEMPLATES:
                known = sorted({*_PAPER_TEMPLATES, *self.templates} - {NO_CATEGORY})
                problem = unknown_name("category", concept.category, known)
                raise InputError(f"concept {concept.name!r}: {problem} (or give it a template)")
            template = self._with_article(_PAPER_TEMPLATES[concept.category], concept.name)
        return self._about_the_subject(template).replace("{}", concept.name.replace("_", " "))

    def check_categories(self, concepts: Sequence[Concept]) -> None:
        known = {*_PAPER_TEMPLATES, *(concept.category for concept in concepts)}
        for category in self.templates:
            if category not in known:
                raise unknown_name("template category", category, sorted(known - {NO_CATEGORY}))

    def _with_article(self, template: str, name: str = "") -> str:
        for place, word in (("{}", name), ("SUBJECT", self.subject or PAPER_SUBJECT)):
            if word.lower().startswith(tuple("aeiou")):
                template = template.replace(f" a {place}", f" an {place}")
        return template

    def _about_the_subject(self, text: str) -> str:
        return text.replace("SUBJECT", self.subject or PAPER_SUBJECT)


def concept_bank(space: ClipSpace, concepts: Sequence[Concept], prompts: Prompts) -> Tensor:
    """v_c = CLIP(prompt of c) − CLIP(neutral prompt), as unit rows: [concepts, embedding]."""
    embeddings = space.of_prompts([prompts.neutral_prompt, *map(prompts.of, concepts)])
    directions = embeddings[1:] - embeddings[0]
    for concept, length in zip(concepts, directions.norm(dim=1), strict=True):
        if length < 1e-4:
            raise InputError(f"CLIP cannot tell concept {concept.name!r} from the neutral prompt")
    return functional.normalize(directions, dim=1)


def read_concepts(source: ConceptSource) -> list[Concept]:
    """From a text file, a `name,category` CSV, or a list of names."""
    if isinstance(source, str | os.PathLike):
        concepts = merged(_file_concepts(Path(source)))
    else:
        concepts = merged(map(Concept, source))
    if not concepts:
        raise InputError(f"{source} holds no concepts; write one on each line")
    if len(concepts) > _MOST_CONCEPTS:
        raise InputError(
            f"{source} has {len(concepts):,} concepts; the limit is {_MOST_CONCEPTS:,}"
        )
    return concepts


def merged(concepts: Iterable[Concept]) -> list[Concept]:
    """The first of each name, whatever its case or spacing."""
    first: dict[str, Concept] = {}
    for concept in concepts:
        if key := " ".join(normalize("NFC", concept.name).replace("_", " ").casefold().split()):
            category = _category(concept.category)
            first.setdefault(key, Concept(" ".join(concept.name.split()), category))
    return list(first.values())


def templates_by_category(templates: str | Mapping[str, str] | None) -> dict[str, str]:
    if isinstance(templates, str):
        return {NO_CATEGORY: templates}
    return {_category(category): text for category, text in (templates or {}).items()}


def _category(written: str) -> str:
    return written.strip().casefold().replace("colour", "color")


def _file_concepts(path: Path) -> list[Concept]:
    text = read_text(path)
    rows = find_table(path, ("name", "category"), text)
    if rows is None and path.suffix.lower() in (".csv", ".tsv") and text.strip():
        rows = read_table(path, ("name",), text)
    if rows is not None:
        return [Concept(row.cells["name"], row.cells.get("category", NO_CATEGORY)) for row in rows]
    return [*map(Concept, listed_names(text))]
