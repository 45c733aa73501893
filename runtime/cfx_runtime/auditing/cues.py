"""`--cue`: paste the user's own suspect into images that the model gets right."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from PIL import Image, ImageChops

from cfx_runtime.auditing.model import AuditedModel
from cfx_runtime.auditing.proof import HOSTS, Prover
from cfx_runtime.auditing.records import Trial
from cfx_runtime.auditing.tally import Tally
from cfx_runtime.auditing.trials import Turned, judged
from cfx_runtime.errors import InputError, InputTypeError
from cfx_runtime.inputs.images import Pixels, decoded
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
        image, cue = preprocessing.opened(file)[0], self.picture
        if cue.width > image.width or cue.height > image.height:
            scale = _REDUCED * min(image.width / cue.width, image.height / cue.height)
            cue = cue.resize([max(1, round(side * scale)) for side in cue.size])
        seen, room = preprocessing.read(image)[1].box, np.subtract(image.size, cue.size)
        ends = np.sort([seen[:2], np.subtract(seen[2:], cue.size)], 0).clip(0, room)
        left, top = random.integers(ends[0], ends[1], endpoint=True).tolist()
        shifted = ImageChops.offset(
            image, *(random.uniform(0.25, 0.75, 2) * image.size).astype(int)
        )
        pair = []
        for content in (cue, shifted.crop((left, top, left + cue.width, top + cue.height))):
            (copy := image.copy()).paste(content.convert(image.mode), (left, top), cue)
            pair.append(preprocessing.apply(copy))
        return pair


def read_cues(files: object, preprocessing: Preprocessing) -> list[Cue]:
    """Before the pass, so that a bad one costs nothing."""
    listed = [*files] if isinstance(files, Iterable) and not isinstance(files, str) else [None]
    paths = [os.fsdecode(x) for x in listed if isinstance(x, str | os.PathLike)]
    if len(paths) < len(listed):
        raise InputTypeError(f"cues is a list of paths of pictures, not {files!r:.60}")
    if len(names := dict.fromkeys(paths)) > MOST_CUES:
        raise InputError(f"an audit takes at most {MOST_CUES} cues, not {len(names):,}")
    return [Cue.read(name, preprocessing) for name in names]


def try_cues(
    cues: Sequence[Cue], model: AuditedModel, tally: Tally, prover: Prover
) -> dict[str, dict[str, Trial | None]]:
    """A class is `None` if no image could be turned to it. The classes share their images."""
    outcomes = range(len(tally.names) if cues else 0)
    hosts = [[image for image, _ in islice(prover.hosts(x), HOSTS)] for x in outcomes]

    @cache
    def answers(n: int, image: int) -> list[set[int]]:
        pair = cues[n].on(tally.files[image], model.manifest.preprocessing, prover.random(image))
        return [*map(model.says, pair)]

    def turned(n: int, outcome: int) -> Turned | None:
        counts = [[outcome in x for x in answers(n, image)] for image in hosts[outcome]]
        return Turned(len(counts), np.array(counts, np.int64)) if counts else None

    trials = judged({(n, x): turned(n, x) for n in range(len(cues)) for x in outcomes})
    return {
        cue.file: {name: trials.get((n, x)) for x, name in enumerate(tally.names)}
        for n, cue in enumerate(cues)
    }
