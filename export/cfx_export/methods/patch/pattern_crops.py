"""The patterns of a run's sample, with the crops that show them and put them to the test."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from cfx_export.methods.patch.clustering import Part, members_of, patterns_among
from cfx_export.methods.patch.donors import Candidate
from cfx_runtime.inputs.views import Box
from cfx_runtime.limits import MAX_PATCH_BYTES
from cfx_runtime.patches.bank import Bank
from cfx_runtime.patches.patterns import Patterns, crop_above_control
from cfx_training.patches.sampling import encoded

_MOST_CROPS = 48
_MOST_BYTES = MAX_PATCH_BYTES // 4

# A picture of the sample, and its peak's box.
Member = tuple[int, Box]


def find_patterns(sample: Bank, candidates: Mapping[int, Sequence[Candidate]]) -> Patterns:
    outcomes, shares = list[int](), list[float]()
    parts, members = list[tuple[int, Part]](), list[list[Member]]()
    for outcome, pictures in sorted(candidates.items()):
        peaks = [(each.picture, each.peak) for each in pictures if each.peak]
        for pattern in patterns_among(np.array([peak.description for _, peak in peaks])):
            rows = members_of(pattern).tolist()
            parts += [(len(outcomes), part) for part in pattern]
            members.append([(peaks[row][0], peaks[row][1].box) for row in rows[:_MOST_CROPS]])
            outcomes.append(outcome)
            shares.append(len(rows) / len(pictures))
    crops, boxes = _crops(sample, members)
    return Patterns(
        crops,
        np.array(boxes, np.int64),
        np.array(outcomes, np.int64),
        np.array(shares, np.float32),
        np.array([owner for owner, _ in parts], np.int64),
        np.array([part.centre for _, part in parts], np.float16),
        np.array([part.bar for _, part in parts], np.float32),
    )


def _crops(sample: Bank, members: Sequence[Sequence[Member]]) -> tuple[Bank, list[Box]]:
    """The patterns take turns, until the crops' share of the bundle is spent."""
    turns = []
    for one_of_each in zip_longest(*members):
        for pattern, member in enumerate(one_of_each):
            if member:
                index, box = member[:2]
                turns.append((pattern, index, box))
    area = sum((right - left) * (bottom - top) for _, _, (left, top, right, bottom) in turns)
    sources, files, uses, boxes, size = list[str](), list[bytes](), [], [], 0
    random = np.random.default_rng(0)
    for pattern, index, box in turns:
        picture = sample.picture(index)
        pair = crop_above_control(picture, box, random)
        file = encoded(pair, exact=area * picture.shape[2] <= _MOST_BYTES)
        size = size + len(file)
        if size > _MOST_BYTES:
            break
        uses.append((pattern, len(files)))
        sources.append(sample.sources[index])
        files.append(file)
        boxes.append(box)
    return Bank.of(sources, files, uses, []), boxes
