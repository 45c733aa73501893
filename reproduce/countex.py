"""`python -m reproduce.countex`."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

import cfx_training
from cfx_runtime.commands.terminal import Command
from cfx_training.countex.clip import DEFAULT_CLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.embeddings import archives_in
from cfx_training.data.sources import read_data
from cfx_training.evaluation.attributes import read_attributes
from cfx_training.evaluation.intervals import as_cells
from reproduce import concept_studies as studies
from reproduce.charts import Series, line_chart
from reproduce.clips import BIRD_NEUTRAL, BIRD_TEMPLATE, CLIPS, clips_option
from reproduce.concept_models import ConceptModel, embedded
from reproduce.concept_studies import Row
from reproduce.page import Page, page_option, runs_option

_CLASSIFIERS = {
    "CLIP + linear": "linear",
    "ResNet18": "timm:resnet18.a1_in1k",
    "ResNet50": "timm:resnet50.a1_in1k",
}
# A template and its neutral prompt. The runs use the first; the others mean the same.
_WORDINGS = {
    "animals": (
        ("A photo of a {} animal", "A photo of an animal"),
        ("An image of a {} animal", "An image of an animal"),
        ("A picture of an animal that is {}", "A picture of an animal"),
    ),
    "birds": (
        (BIRD_TEMPLATE, BIRD_NEUTRAL),
        ("An image of a bird having {}", "An image of a bird"),
        ("A picture of a bird with {}", "A picture of a bird"),
    ),
}
# The paper's Table 2: CCE, then CounTEX.
_PAPERS_AUROC = {
    "animals": {
        "CLIP + linear": "0.644 / 0.813",
        "ResNet18": "0.611 / 0.731",
        "ResNet50": "0.581 / 0.732",
    },
    "birds": {
        "CLIP + linear": "0.707 / 0.789",
        "ResNet18": "0.698 / 0.775",
        "ResNet50": "0.681 / 0.734",
    },
}
_SHARES_OF_THE_IMAGES = (16, 4, 1)


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("animals", type=Path)
@click.argument("birds", type=Path)
@click.argument("imagenet", type=Path)
@clips_option
@click.option(
    "--classifier",
    "classifiers",
    type=click.Choice(_CLASSIFIERS),
    multiple=True,
    default=[*_CLASSIFIERS],
)
@click.option("--features", type=Path, multiple=True, help="Precomputed embeddings.")
@runs_option
@page_option
def main(
    animals: Path,
    birds: Path,
    imagenet: Path,
    clips: Sequence[str],
    classifiers: Sequence[str],
    features: Sequence[Path],
    runs: Path,
    page: Path,
) -> None:
    """Regenerate the CounTEX paper's results. ANIMALS and BIRDS may be AwA2 and CUB.

    The table against CCE has each CLIP, and the other studies only the default one.
    """
    archives, tables = archives_in(features), defaultdict[str, list[Row]](list)
    for data_name, folder in {"animals": animals, "birds": birds}.items():
        table, (train, _) = read_attributes(folder), read_data(folder).splits(seed=0)
        (template, neutral), *others = _WORDINGS[data_name]
        for name, clip in itertools.product(classifiers, clips):
            classifier = _CLASSIFIERS[name]
            run = runs / f"{data_name}-{classifier.rpartition(':')[2]}"
            cfx_training.train_countex(
                folder,
                run,
                classifier,
                clip=CLIPS[clip],
                concepts=table.attributes,
                templates=template,
                neutral=neutral,
                fit_head=True,
                features=archives,
            )
            model = ConceptModel(run, classifier, train, table, archives)
            about: Row = {"data": data_name, "classifier": name}
            control = as_cells({"shuffled names": studies.shuffled_names(model)})
            paper: Row = {"paper: CCE / CounTEX": _PAPERS_AUROC[data_name][name]}
            measured: Row = {"CLIP": clip, **studies.against_cce(model)}
            tables["concepts auroc"].append(about | measured | control | paper)
            if CLIPS[clip] != DEFAULT_CLIP:
                continue
            if model.run.projectors:
                tables["concepts anchoring"].append(about | studies.anchoring(model))
            if name == "ResNet18":
                about = {"data": data_name}
                tables["concepts templates"] += (
                    about | r for r in studies.rewording(model, others)
                )
                tables["concepts refits"] += (about | row for row in studies.refits(model))
    for name, rows in tables.items():
        Page(page).table(name, rows)
    if DEFAULT_CLIP in map(CLIPS.get, clips):
        _projectors(imagenet, ClipSpace(DEFAULT_CLIP), archives, Page(page))


def _projectors(imagenet: Path, space: ClipSpace, archives: Sequence[Path], page: Page) -> None:
    splits, rows, curves = read_data(imagenet).splits(seed=0), [], defaultdict[str, Series](list)
    for name in ("ResNet18", "ResNet50"):
        train, held_out = (embedded(split, _CLASSIFIERS[name], space, archives) for split in splits)
        for count in (len(train[0]) // divisor for divisor in _SHARES_OF_THE_IMAGES):
            errors = studies.projector_errors(train, held_out, count)
            for title, error in errors.items():
                if error and title.startswith("projector"):
                    curves[f"{name} {title}"].append((count, error.value))
        about: Row = {"classifier": name, "images": count}
        rows.append(about | as_cells(errors))
    page.table("concepts nmse", rows)
    page.figure(
        "projector-nmse", line_chart(curves, "training images", "held-out NMSE", log_x=True)
    )


if __name__ == "__main__":
    main()
