"""Match the labels of a data set with a bundle's classes."""

import difflib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES
from cfx_runtime.inputs.listings import list_splits

log = logging.getLogger(__name__)


def class_indices(labels: Iterable[str], classes: Sequence[str]) -> dict[str, int | InputError]:
    """Each label's class, or why it has none.

    A label is a class's name, in any letter case. Labels are indices only if all of them can be
    and none is a name, so that numbering from 1 does not pass for numbering from 0.
    """
    exact, folded = defaultdict(list), defaultdict(list)
    for index, name in enumerate(classes):
        exact[name].append(index)
        folded[_folded(name)].append(index)
    matches = {x: exact.get(x) or folded.get(_folded(x), []) for x in dict.fromkeys(labels)}
    numbers = {str(index): index for index in range(len(classes))}
    if not any(matches.values()) and matches.keys() & numbers.keys():
        if stray := [label for label in matches if label not in numbers]:
            cause = f"labels that are indices run from 0 to {len(classes) - 1}"
            return dict.fromkeys(matches, InputError(f"{cause}, and one is {stray[0]!r}"))
        log.info(f"reading the labels as indices, where 0 is {classes[0]!r}")
        return {label: numbers[label] for label in matches}
    return {
        label: found[0] if len(found) == 1 else _unmatched(label, found, classes)
        for label, found in matches.items()
    }


def labelled_files(
    inputs: Sequence[Path], classes: Sequence[str], multi_label: bool
) -> tuple[list[Path], list[str], dict[str, int | InputError]]:
    """For `--target-from-labels`: the files of folders and tables, their labels, and the classes.

    An image that is named alone, or in a folder of one class, has its folder's name as its label.
    """
    if multi_label:
        raise InputError(
            "this model gives several labels an image, so a file has no one target; "
            "cfx audit explains each label that it gets wrong"
        )
    files: list[Path] = []
    labels: list[str] = []
    for item in inputs:
        if item.suffix.lower() in IMAGE_SUFFIXES and not item.is_dir():
            files.append(item)
            labels.append(_folder_name(item))
            continue
        for listing in list_splits(item):
            files += listing.files
            labels += listing.labels or map(_folder_name, listing.files)
    indices = class_indices(labels, classes)
    if all(isinstance(index, InputError) for index in indices.values()):
        raise InputError(f"no label names a class: {indices[labels[0]]}")
    return files, labels, indices


def _folder_name(file: Path) -> str:
    """Links are not followed, since a class folder may be one, or hold them."""
    return Path(os.path.abspath(file)).parent.name  # noqa: PTH100


def _folded(name: str) -> str:
    return " ".join(normalize("NFC", name).split()).casefold()


def _unmatched(label: str, found: Sequence[int], classes: Sequence[str]) -> InputError:
    if found:
        return InputError(f"classes {found} are all named {label!r}; label the files by index")
    by_folded_name = {_folded(name): name for name in classes}
    (nearest,) = difflib.get_close_matches(_folded(label), by_folded_name, n=1, cutoff=0)
    return InputError(
        f"the bundle has no class {label!r}; the nearest is {by_folded_name[nearest]!r}"
    )
