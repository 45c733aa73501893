"""ImageNet ships in folders that are named by WordNet id, and its models name classes in words."""

from collections.abc import Sequence

_SUBSETS = {
    1000: "imagenet-1k",
    11221: "imagenet-21k-miil",
    11821: "imagenet-12k",
    21841: "imagenet-22k",
    21843: "imagenet-21k-goog",
}


def wordnet_ids(classes: Sequence[str]) -> tuple[str, ...]:
    """Empty unless the classes are ImageNet's. One whose name is out of place has no id."""
    if len(classes) not in _SUBSETS or all(map(str.isdecimal, classes)):
        return ()
    from timm.data import ImageNetInfo

    known = ImageNetInfo(_SUBSETS[len(classes)])
    # Hubs tell the two cranes apart by a word after the name.
    ids = tuple(
        each if name.casefold().startswith(synonyms.partition(",")[0].casefold()) else ""
        for name, each, synonyms in zip(
            classes, known.label_names(), known.label_descriptions(), strict=True
        )
    )
    return ids if 2 * ids.count("") < len(ids) else ()
