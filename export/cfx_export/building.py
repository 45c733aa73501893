"""`cfx build`: training and export in one call."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cfx_export.exporting import export
from cfx_export.production_checks import check_before_training
from cfx_export.temporary import private_folder
from cfx_runtime.bundle.declarations import ADJUST, PATCH
from cfx_runtime.bundle.manifest import MANIFEST_FILE
from cfx_runtime.datasets.labels import Labelling, LabelMap, Location
from cfx_runtime.errors import InputError
from cfx_runtime.folders import check_replaceable
from cfx_training.countex.concepts import ConceptSource
from cfx_training.countex.training import train_countex
from cfx_training.data.sources import DataSource
from cfx_training.patches.training import train_patches
from cfx_training.torch_devices import plain_torch
from cfx_training.user_model.loading.specs import ClassifierSpec

log = logging.getLogger(__name__)


@plain_torch()
def build(
    data: DataSource,
    out: str | os.PathLike[str],
    classifier: ClassifierSpec,
    *,
    fit_head: bool = False,
    expect: str | os.PathLike[str] | None = None,
    pictures: bool = True,
    words: bool = False,
    clip: str | None = None,
    concepts: ConceptSource | None = None,
    domains: Sequence[str] = (),
    device: str = "cpu",
    labels: Location | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    label_map: LabelMap | None = None,
) -> dict[str, float]:
    """Write a bundle with the methods `patch` and `adjust`, and return its held-out quality.

    The bundle holds some of the training pictures, at most 32 MB, and no name or path.

    Args:
        data: A path, a pair of arrays (images, labels), or a data set of (image, label) items.
            Only a fitted head needs the labels.
        out: The folder to write. An earlier bundle there is replaced at the very end.
        classifier: The model to explain: a SPEC, a module, or a mapping with a TOML file's keys.
        fit_head: Replace the classifier's head by a linear one, fitted to the labels.
        expect: A CSV of files with the probabilities that production gave them.
        pictures: Keep those pictures. Without them, `patch` fills from the image itself.
        words: Add the method `countex`.
        clip, concepts, domains, device: With `words`, as for `train_countex`.
        labels, file_column, label_column, label_map: As for `cfx_runtime.audit`.

    Raises:
        FileNotFoundError: The data, or a file that it or another argument names, is not there.
        FileExistsError: `out` holds files that cfx did not write.
        ValueError: A setting, the data or the model cannot be used.
        cfx_runtime.Error: The model cannot be exported, or disagrees with PyTorch or `expect`.
    """
    if not words and (clip is not None or concepts is not None or domains):
        raise InputError("clip, concepts and domains are for answers in words; add --words")
    if not words and device not in ("cpu", "auto"):
        raise InputError("only --words trains on a device; a build without it runs on the CPU")
    check_replaceable(Path(out), MANIFEST_FILE)
    if expect is not None:
        labelling = Labelling(labels, file_column, label_column, label_map)
        check_before_training(Path(expect), data, classifier, labelling, fit_head)
    settings: dict[str, Any] = {
        "fit_head": fit_head,
        "labels": labels,
        "file_column": file_column,
        "label_column": label_column,
        "label_map": label_map,
    }
    with private_folder() as run:
        if words:
            settings |= {"clip": clip, "concepts": concepts, "domains": domains}
            train_countex(data, run, classifier, patches=True, device=device, **settings)
        else:
            train_patches(data, run, classifier, **settings)
        return export(
            run,
            out,
            methods=[PATCH, ADJUST, "countex"] if words else [PATCH, ADJUST],
            expect=expect,
            pictures=pictures,
        )
