"""What is kept of a picture to know its duplicates by, and the three tests of a pair.

Parts that look alike have the same outline, and wafers cut from one ingot even the same grain. So a
pair must be a *copy*, the same to within rounding, or show the *same scene* in its finest texture.
Only a *rough copy*, which has lost that texture, may differ by more than rounding.
"""

import zlib
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.array_maths import Floats, blurred, gaussian, unit
from cfx_runtime.inputs.images import Pixels, as_image

Fingerprints = NDArray[np.void]

_THUMBNAIL, _TINT, _TEXTURE = 32, 4, 64
FINGERPRINT = np.dtype(
    [
        ("thumbnail", np.uint8, (_THUMBNAIL, _THUMBNAIL)),
        ("tint", np.int8, (_TINT * _TINT * 2,)),
        ("texture", np.uint8, (_TEXTURE * _TEXTURE // 8,)),
        ("detail", np.float16),  # The texture's strength against coarser shapes; 0 if unknown.
    ]
)

# The texture is that of the picture's middle, at this size of the whole, in cycles a pixel.
_TEXTURE_SCALE, _TEXTURE_BAND = 128, (0.3, 0.5)
_OUTLINE_BAND, _COARSE_BAND = (0.06, 0.5), (0.05, 0.15)
_SMALLEST_WITH_TEXTURE = 96
# In grey levels. The dither drowns what is too faint to be texture, which flat parts would share.
_FLAT, _DITHER = 0.1, 0.2
_MOST_FLAT = 0.25
_SHIFTS, _STRETCHES = np.arange(-4, 4.5, 0.5), (0.975, 1, 1.025)
LEAST_OUTLINE, _NOISE_OF_TINT = 0.4, 2.5
# The first and the last are just past the most alike pairs of some 2,000 solar cells.
_COPY_RESIDUAL, _EXACT_RESIDUAL, _SCENE_TEXTURE = 0.047, 0.008, 0.29
_NEAR_MISS = 0.1
# Cells from one ingot are as close as rough copies, but each has 0.7 of the other's detail or more.
_ROUGH_RESIDUAL, _ROUGH_DETAIL = 0.13, 0.6
# As copies, as one scene, and as rough copies.
_TIMES_UNRELATED, _MOST_CHANGE_OF_TINT = (2.5, 1.5, 5), (0.2, 0.6, 0.2)
_MOST_NEEDED = _COPY_RESIDUAL / _EXACT_RESIDUAL, np.inf, np.inf


def fingerprint(pixels: Pixels) -> Fingerprints:
    """Of what the model sees, as an array without axes."""
    picture, found = as_image(pixels), np.zeros((), FINGERPRINT)
    grey = picture.convert("F")
    small = np.asarray(grey.resize((_THUMBNAIL,) * 2, Image.Resampling.BILINEAR))
    found["thumbnail"] = np.rint((small - small.min()) * (255 / max(np.ptp(small), 1)))
    if picture.mode == "RGB":
        cells = np.asarray(picture.resize((_TINT,) * 2, Image.Resampling.BOX), np.int16)
        found["tint"] = np.trunc((cells[..., ::2] - cells[..., 1:2]).ravel() / 2)
    if min(picture.size) >= _SMALLEST_WITH_TEXTURE:
        middle = _middle(grey)
        found["texture"], found["detail"] = np.packbits(_texture(middle)), _detail(middle)
    return found


def upgraded(stored: Fingerprints) -> Fingerprints:
    """Those that a bundle of format 3 or its Ray job holds have no `detail`."""
    prints = np.zeros(stored.shape, FINGERPRINT)
    for name in stored.dtype.names or ():
        prints[name] = stored[name]
    return prints


def shades(prints: Fingerprints) -> Floats:
    """Unit vectors, by which a copy comes before any picture that is merely alike."""
    return centred_unit(_halved(prints))


def outlines(prints: Fingerprints) -> Floats:
    """Unit vectors that the lighting does not change, nor a small shift."""
    return centred_unit(_whitened(_halved(prints), _OUTLINE_BAND))


def allowed_strengths(first: Fingerprints, second: Fingerprints) -> Floats:
    """As `strengths`, but 0 where their tints or detail rule a pair out."""
    allowed = _qualify(first, second)
    rows = allowed.any(1)  # The others are spared the costly tests.
    found = np.zeros(allowed.shape, np.float32)
    found[rows] = strengths(first[rows], second[rows]) * allowed[rows]
    return found


def strengths(first: Fingerprints, second: Fingerprints) -> Floats:
    """[pairs, 3]: each as copies, one scene and rough copies, in multiples of what passes."""
    copies = _as_copies(first, second)
    rough = copies * (_ROUGH_RESIDUAL / _COPY_RESIDUAL)
    return np.stack([copies, _as_one_scene(first, second), rough], 1)


def _qualify(first: Fingerprints, second: Fingerprints) -> NDArray[np.bool_]:
    """[pairs, 3]: whether their tints, and for a rough copy their detail, allow each of those."""
    allowed = np.asarray(_change_of_tint(first, second)[:, None] <= _MOST_CHANGE_OF_TINT)
    less, more = np.sort([first["detail"], second["detail"]], 0)
    allowed[:, 2] &= (less > 0) & (less <= _ROUGH_DETAIL * more)
    return allowed


def is_copy(first: Fingerprints, second: Fingerprints) -> bool:
    """Of two single fingerprints."""
    return bool(_as_copies(np.atleast_1d(first), np.atleast_1d(second))[0] >= 1)


def beyond_unrelated(of_pair: Floats, of_unrelated: Floats) -> Floats:
    """A pair's best strength, where it must also be well above that of an unrelated picture.

    So a bold shape or a background that all the pictures share makes no duplicates.
    """
    needed = np.clip(of_unrelated * _TIMES_UNRELATED, 1, _MOST_NEEDED)
    return np.asarray((of_pair / needed).max(1), np.float32)


def centred_unit(rows: NDArray[Any]) -> Floats:
    """Each row flat, centred and of length 1, or all 0."""
    rows = rows.reshape(len(rows), np.prod(rows.shape[1:])).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    return unit(rows)


def _middle(grey: Image.Image) -> Floats:
    start = (1 - _TEXTURE / _TEXTURE_SCALE) / 2
    (left, top), (right, bottom) = np.outer((start, 1 - start), grey.size).tolist()
    box = left, top, right, bottom
    return np.asarray(grey.resize((_TEXTURE,) * 2, Image.Resampling.LANCZOS, box))


def _detail(middle: Floats) -> float:
    taper = np.hanning(_TEXTURE)
    spectrum = abs(np.fft.rfft2((middle - middle.mean()) * np.outer(taper, taper)))
    fine, coarse = (np.median(spectrum[_band(_TEXTURE, x)]) for x in (_TEXTURE_BAND, _COARSE_BAND))
    return float(fine / (coarse + 1))


def _texture(middle: Floats) -> NDArray[np.bool_]:
    """A drawing has none, since its edges would match those of any other with the same shape."""
    if (abs(middle - blurred(middle, 0.7)) < _FLAT).mean() > _MOST_FLAT:
        return np.zeros(middle.shape, bool)
    noise = np.random.default_rng(zlib.crc32(middle.data)).standard_normal(middle.shape, np.float32)
    return _whitened(middle + _DITHER * noise, _TEXTURE_BAND) > 0


def _as_copies(first: Fingerprints, second: Fingerprints) -> Floats:
    a, b = _tone_terms(first), _tone_terms(second)
    residual = np.minimum(_residual(a, b[:, :1]), _residual(b, a[:, :1]))
    return np.asarray(_COPY_RESIDUAL / (residual + 1e-3), np.float32)


def _tone_terms(prints: Fingerprints) -> Floats:
    """[pictures, 3, pixels]: each thumbnail, its square and its cube, as unit vectors."""
    tone = prints["thumbnail"].astype(np.float32) / 127.5 - 1
    powers = tone, tone * tone, tone * tone * tone
    return np.stack([centred_unit(blurred(power, 0.7)) for power in powers], 1)


def _residual(terms: Floats, wanted: Floats) -> Floats:
    """The share of one picture's contrast that no cubic tone curve makes from the other."""
    weights = np.linalg.solve(terms @ terms.mT + 1e-5 * np.eye(3, dtype="f"), terms @ wanted.mT)
    return np.asarray(np.linalg.norm(wanted - weights.mT @ terms, axis=(1, 2)))


def _as_one_scene(first: Fingerprints, second: Fingerprints) -> Floats:
    """By the textures' correlation at their best shift and, for a near miss, their best stretch."""
    found = np.zeros(len(first), np.float32)
    both = first["texture"].any(1) & second["texture"].any(1)
    a, b = (
        centred_unit(np.unpackbits(x["texture"][both], 1)).reshape(-1, _TEXTURE, _TEXTURE)
        for x in (first, second)
    )
    spectra = np.fft.rfft2(a)
    best = _correlations(spectra, b)
    near = (best > _NEAR_MISS) & (best < _SCENE_TEXTURE)
    if near.any():
        for down, across in product(map(_stretching, _STRETCHES), repeat=2):
            stretched = down @ b[near] @ across.T
            best[near] = np.maximum(best[near], _correlations(spectra[near], stretched))
    found[both] = best / _SCENE_TEXTURE
    return found


def _correlations(spectra: NDArray[Any], textures: Floats) -> Floats:
    down, across = _shifting()
    return np.asarray((down @ (spectra * np.fft.rfft2(textures).conj()) @ across).real.max((1, 2)))


@cache
def _stretching(scale: float) -> Floats:
    places = np.arange(_TEXTURE) - (_TEXTURE - 1) / 2
    return np.asarray(np.sinc(np.subtract.outer(places * scale, places)), np.float32)


@cache
def _shifting() -> tuple[NDArray[np.complex64], NDArray[np.complex64]]:
    """The inverse of `rfft2`, at `_SHIFTS` alone."""
    down = np.exp(2j * np.pi * np.outer(_SHIFTS, np.fft.fftfreq(_TEXTURE)))
    across = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(_TEXTURE), _SHIFTS))
    across[1:-1] *= 2
    return down.astype(np.complex64), (across / _TEXTURE**2).astype(np.complex64)


def _change_of_tint(first: Fingerprints, second: Fingerprints) -> Floats:
    """The share of the fainter tint that is not the other's, so none for a grey copy."""
    a, b = (each["tint"].astype(np.float32) for each in (first, second))
    fainter, stronger = np.sort(np.linalg.norm([a, b], axis=2), 0) + 1e-6
    shared = _dot(a, b).clip(0) / stronger
    return np.asarray((np.sqrt((fainter**2 - shared**2).clip(0)) - _NOISE_OF_TINT) / fainter)


def _whitened(planes: Floats, band: tuple[float, float]) -> Floats:
    """All places and frequencies count the same, so that no edge or grid outweighs the rest."""
    side, detail = planes.shape[-1], planes - blurred(planes, 1.5)
    spectrum = np.fft.rfft2(detail / np.sqrt(blurred(detail * detail, 3) + 0.5))
    spectrum *= _band(side, band) / (abs(spectrum) + 1e-3)
    return np.asarray(np.fft.irfft2(spectrum), np.float32)


@cache
def _band(side: int, band: tuple[float, float]) -> NDArray[np.bool_]:
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    return np.asarray((frequency > band[0]) & (frequency < band[1]))


def _halved(prints: Fingerprints) -> Floats:
    halving = np.ascontiguousarray(gaussian(_THUMBNAIL, 0.9).reshape(-1, 2, _THUMBNAIL).mean(1))
    return np.asarray(halving @ prints["thumbnail"].astype(np.float32) @ halving.T)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", a, b))
