"""Tell which folders are the classes, and which pictures are masks."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.datasets.listings import some_of
from cfx_runtime.datasets.split_names import TRAIN, split_in, split_mentioned
from cfx_runtime.errors import InputError

_MASK_FOLDER = re.compile(
    r"(?:(.*)[_ -])?(masks?|ground[_ -]?truths?|gt|segmentations?|annotations)", re.IGNORECASE
)
_MASK_FILE = re.compile(r"(.+?)[_ -](mask|gt|seg|segmentation)([_ -]?\d+)?", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(.*[_ -])?(images?|imgs?)")
# Folders that only part a data set: fold_1, images_003, part2.
_PART_FOLDER = re.compile(
    r"(.*[_ -])?(fold|cv|split|shard|part|batch|chunk|images?|imgs?)[_ -]?\d+|images?|imgs?"
)
_DEEPEST_CLASSES = 3


def masks_among(pictures: Sequence[Path], root: Path, labelling: Labelling) -> set[Path]:
    """Those in a folder of masks, and those named as an image beside them with `_mask` added."""
    counts, depth = Counter(file.parent for file in pictures), len(root.parts)
    folders = {x for each in counts for x in (each, *each.parents) if len(x.parts) > depth}
    beside_images = {x.parent for x in folders if _IMAGE_FOLDER.fullmatch(x.name.lower())}

    def holds_masks(folder: Path) -> bool:
        match = _MASK_FOLDER.fullmatch(folder.name)
        if not match or labelling.is_class(folder.name):
            return False
        if folder.parent in beside_images or 2 * counts[folder.parent] >= counts[folder] > 0:
            return True
        # With no image beside them, mask/ and ford_gt/ are classes, and train_masks/ is none.
        if match[2].lower() == "mask" or not (folder.parent / (match[1] or "")).is_dir():
            return False
        # It may yet be a class, unless the model's are all there or its files belong to others.
        siblings = [x.name for x in folders if x.parent == folder.parent]
        has_every_class = 0 < len(labelling.classes.names) <= sum(map(labelling.is_class, siblings))
        return has_every_class or not counts[folder] or _belong_to_images(folder, pictures)

    tops = set(filter(holds_masks, folders))
    of_masks = {folder for folder in counts if not tops.isdisjoint((folder, *folder.parents))}
    masks = {file for file in pictures if file.parent in of_masks} if tops else set()
    if named := {x: match[1] for x in pictures if (match := _MASK_FILE.fullmatch(x.stem))}:
        stems = {(file.parent, file.stem) for file in pictures}
        masks |= {file for file, stem in named.items() if (file.parent, stem) in stems}
    return masks


def _belong_to_images(folder: Path, pictures: Sequence[Path]) -> bool:
    """Whether most of its files are each named as one picture elsewhere."""
    elsewhere = Counter(file.stem for file in pictures if file.parent != folder)
    stems = [_MASK_FILE.sub(r"\1", file.stem) for file in pictures if file.parent == folder]
    return 2 * sum(elsewhere[stem] == 1 for stem in stems) > len(stems)


def class_level(files: Sequence[Path], root: Path, labelling: Labelling) -> int | None:
    """How far below `root` the class folders are, from 0. `None` if most files are in none."""
    counts = Counter(file.parts[len(root.parts) : -1] for file in files)
    levels: list[set[str]] = []
    for depth in range(_DEEPEST_CLASSES):
        if 2 * sum(count for parts, count in counts.items() if len(parts) > depth) >= len(files):
            levels.append({parts[depth] for parts in counts if len(parts) > depth})
    if not levels:
        return None
    level = _by_classes(levels, root, labelling)
    if level is None:
        if levels in ([{root.name}], [{"images"}]):
            return None
        only_parts = [len(names) == 1 or are_parts(names) for names in levels]
        level = only_parts.index(False) if False in only_parts else 0
        if not level:
            _check_one_level(files, root)
    elif not level and not any(map(labelling.is_class, levels[0])):
        _check_one_level(files, root)
    _check_one_split(levels, level, root, labelling)
    return level


def _check_one_split(levels: list[set[str]], level: int, root: Path, labelling: Labelling) -> None:
    """The folders above and below the classes are pooled, so they must not be splits."""
    others = [[name for name in names if not labelling.is_class(name)] for names in levels]
    differ_above = any(len({*map(split_mentioned, names)}) > 1 for names in others[:level])
    own = [*map(split_in, others[level])]
    if differ_above or (len(own) > 1 and TRAIN in own and all(own)):
        choices = some_of([str(root / name) for name in sorted(levels[0])])
        raise InputError(f"{root} holds several data sets; give one of them, such as {choices}")
    below = {split_mentioned(name) for names in levels[level + 1 :] for name in names} - {None}
    if TRAIN in below and len(below) > 1:
        raise InputError(f"{root} has its splits inside its classes; give a table as --labels")


def are_parts(names: set[str]) -> bool:
    return all(_PART_FOLDER.fullmatch(name.lower()) for name in names)


def _check_one_level(files: Sequence[Path], root: Path) -> None:
    """Where no name settles it, the folders that every class folder has may be the classes."""
    inner = defaultdict[str, set[str]](set)
    for parts in {file.parts[len(root.parts) : -1] for file in files} - {()}:
        inner[parts[0]].update(parts[1:2])
    first, *others = inner.values()
    if len(first) > 1 and others and all(x == first for x in others) and not are_parts(first):
        raise InputError(
            f"the classes of {root} may be {some_of(sorted(inner))}, or else "
            f"{some_of(sorted(first))}; give a table as --labels, or the folder that holds the "
            "class folders"
        )


def _by_classes(levels: list[set[str]], root: Path, labelling: Labelling) -> int | None:
    """The level that names the model's classes best. Names count for more than indices."""
    classes, scores = labelling.classes, []
    for names in levels:
        named = sum(map(labelling.is_class, names))
        count = named or sum(classes.index(name) is not None for name in names)
        scores.append((bool(named), count == len(names) == len(classes.names), count / len(names)))
    best = max(scores)
    if not any(best):
        return None
    tied = [level for level, score in enumerate(scores) if score == best]
    if len(tied) > 1 and all(len(levels[x]) > 1 and levels[x] != levels[tied[0]] for x in tied[1:]):
        raise InputError(
            f"the folders of {root} name classes at two levels; give a table as --labels, or the "
            "folder that holds the class folders"
        )
    return tied[0]
