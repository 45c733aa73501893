"""`--cue`: paste the user's own suspect into images that the model gets right."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from PIL import Image

from cfx_runtime.auditing.collecting.audited_model import Answer, AuditedModel
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.pixel_tests import HOSTS, Prover
from cfx_runtime.auditing.findings.trials import Turned, judged
from cfx_runtime.auditing.schema import Trial
from cfx_runtime.errors import InputError, InputTypeError
from cfx_runtime.inputs.images import Pixels, decoded, open_image, read_levels
from cfx_runtime.inputs.preprocessing import Preprocessing

MOST_CUES = 20
# A cue that is larger than an image is reduced to fit this share of each side.
_REDUCED = 1 / 3


@dataclass(frozen=True)
class Cue:
    """Its picture is RGBA, at the scale of the user's files."""

    file: str
    picture: Image.Image

    @classmethod
    def read(cls, file: str, preprocessing: Preprocessing) -> "Cue":
        with decoded(file, preprocessing.reading) as (image, _):
            if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values.
                image = open_image(image, preprocessing.reading)
            picture = image.convert("RGBA")
        if not picture.getchannel("A").getbbox():
            raise InputError(f"the cue {file} is wholly transparent, so there is nothing to paste")
        return cls(file, picture)

    def on(
        self, file: str, preprocessing: Preprocessing, random: np.random.Generator
    ) -> list[Pixels]:
        """The image with the cue, and with the control: another part of itself in the cue's shape.

        The place is random, and as far as may be within what the model sees.
        """
        image, cue = _whole(file, preprocessing), self.picture
        size = image.shape[1], image.shape[0]
        if cue.width > size[0] or cue.height > size[1]:
            scale = _REDUCED * min(size[0] / cue.width, size[1] / cue.height)
            cue = cue.resize([max(1, round(side * scale)) for side in cue.size])
        seen, room = preprocessing.read(image)[1].box, np.subtract(size, cue.size)
        ends = np.sort([seen[:2], np.subtract(seen[2:], cue.size)], 0).clip(0, room)
        left, top = random.integers(ends[0], ends[1], endpoint=True).tolist()
        window = np.s_[top : top + cue.height, left : left + cue.width]
        shifted = np.roll(image, (random.uniform(0.25, 0.75, 2) * size).astype(int), (1, 0))
        colours = np.atleast_3d(np.asarray(cue.convert("L" if image.shape[2] == 1 else "RGB")))
        opacity = np.asarray(cue)[..., 3:] / 255
        pair = []
        for content in (colours * (preprocessing.white / 255), shifted[window]):
            pasted = image.copy()
            pasted[window] = (content * opacity + image[window] * (1 - opacity)).round()
            pair.append(preprocessing.apply(pasted))
        return pair


def _whole(file: str, preprocessing: Preprocessing) -> Pixels:
    """In the model's colours and depth, at the file's own size."""
    if preprocessing.bits == 16:
        return preprocessing.in_own_colours(read_levels(file, preprocessing.reading)[0])
    return np.atleast_3d(np.asarray(preprocessing.opened(file)[0]))


def read_cues(files: object, preprocessing: Preprocessing) -> list[Cue]:
    """Before the pass, so that a bad one costs nothing."""
    listed = [*files] if isinstance(files, Iterable) and not isinstance(files, str) else [None]
    paths = [os.fsdecode(x) for x in listed if isinstance(x, str | os.PathLike)]
    if len(paths) < len(listed):
        raise InputTypeError(f"cues is a list of paths of pictures, not {files!r:.60}")
    names = dict.fromkeys(paths)
    if len(names) > MOST_CUES:
        raise InputError(f"an audit takes at most {MOST_CUES} cues, not {len(names):,}")
    return [Cue.read(name, preprocessing) for name in names]


def try_cues(
    cues: Sequence[Cue], model: AuditedModel, tally: Tally, prover: Prover
) -> dict[str, dict[str, Trial | None]]:
    """A class is `None` if no image could be turned to it. The classes share their images."""
    outcomes = range(len(tally.names) if cues else 0)
    hosts = [[image for image, _ in islice(prover.hosts(x), HOSTS)] for x in outcomes]

    @cache
    def answers(n: int, image: int) -> list[Answer]:
        pair = cues[n].on(tally.files[image], model.manifest.preprocessing, prover.random(image))
        return [*map(model.answer, pair)]

    def turned(n: int, outcome: int) -> Turned | None:
        counts, rises = [], []
        for image in hosts[outcome]:
            counts.append([outcome in x.outcomes for x in answers(n, image)])
            rises.append([x.rise_from(prover.untouched(image), outcome) for x in answers(n, image)])
        return Turned(len(counts), np.array(counts, np.int64), np.array(rises)) if counts else None

    trials = judged({(n, x): turned(n, x) for n in range(len(cues)) for x in outcomes})
    return {
        cue.file: {name: trials.get((n, x)) for x, name in enumerate(tally.names)}
        for n, cue in enumerate(cues)
    }
