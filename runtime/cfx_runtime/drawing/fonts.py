"""Text in any script, from Pillow's own font and the system's."""

import contextlib
import functools
import itertools
import logging
import unicodedata

from PIL import ImageDraw, ImageFont

log = logging.getLogger(__name__)

_SIZE = 14
_MOST_LETTERS = 200
# Pillow looks for these in the system's font folders. Any of them may be missing.
_SYSTEM_FONTS = (
    *("DejaVuSans", "NotoSans-Regular", "LiberationSans-Regular", "Arial Unicode", "segoeui"),
    *("NotoSansCJK-Regular", "NotoSansCJK-VF", "wqy-microhei", "wqy-zenhei"),
    *("DroidSansFallbackFull", "msyh", "malgun"),
)
_OWN_FONT = ""
_IN_NO_FONT = "\U0010ffff"


def write(
    draw: ImageDraw.ImageDraw,
    place: tuple[int, int],
    text: str,
    width: int,
    colour: tuple[int, int, int],
    anchor: str = "la",
) -> None:
    """One line, cut short to `width`. `anchor` is Pillow's."""
    text = _as_drawn(text[:_MOST_LETTERS])
    while (length := _length(text)) > width:
        text = text.removesuffix("...")[:-1] + "..."
    left = place[0] - length * {"l": 0, "m": 0.5, "r": 1}[anchor[0]]
    # Fonts differ in height, so all stand on the baseline of Pillow's.
    tops = [_font(_OWN_FONT).getbbox("x", anchor=f"l{each}")[1] for each in (anchor[1], "s")]
    for font, run in _runs(text):
        # Or a name in Arabic or Hebrew would reorder the words after it.
        way = "ltr" if font.layout_engine == ImageFont.Layout.RAQM else None
        start = round(left), place[1] + tops[0] - tops[1]
        draw.text(start, run, colour, font, "ls", direction=way)
        left += font.getlength(run)


def wrapped(text: str, width: int) -> list[str]:
    """Lines that `write` draws whole, but for a single word that is too long."""
    lines: list[str] = []
    for word in _as_drawn(text).split():
        joined = f"{lines[-1]} {word}" if lines else ""
        if joined and len(joined) <= _MOST_LETTERS and _length(joined) <= width:
            lines[-1] = joined
        else:
            lines.append(word)
    return lines


def _as_drawn(text: str) -> str:
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    return text if text.isascii() else "".join(map(_drawable, text))


def _length(text: str) -> float:
    return sum(font.getlength(run) for font, run in _runs(text))


def _runs(text: str) -> list[tuple[ImageFont.FreeTypeFont, str]]:
    if text.isascii():
        return [(_font(_OWN_FONT), text)]
    # A word keeps one font where it can, which joined scripts need.
    for name in (_OWN_FONT, *_SYSTEM_FONTS):
        if all(_has(name, letter) for letter in text):
            return [(_font(name), text)]
    return [
        (_font(name or _OWN_FONT), "".join(run)) for name, run in itertools.groupby(text, _home)
    ]


def _home(letter: str) -> str | None:
    return next((name for name in (*_SYSTEM_FONTS, _OWN_FONT) if _has(name, letter)), None)


def _drawable(letter: str) -> str:
    """Two names must not become the same row of empty boxes."""
    if letter.isascii() or _home(letter) is not None:
        return letter
    _say_once_that_a_font_is_missing()
    return letter.encode("ascii", "backslashreplace").decode()


@functools.cache
def _say_once_that_a_font_is_missing() -> None:
    log.warning(
        "warning: no font here has all the letters of these names, so figures show their codes; "
        "install DejaVu Sans, and for Chinese, Japanese or Korean, Noto Sans CJK"
    )


@functools.lru_cache(1 << 14)
def _has(name: str, letter: str) -> bool:
    """A font draws each letter that it lacks as the same box."""
    if (font := _unshaped(name)) is None:
        return False
    ours, box = (font.getmask(each) for each in (letter, _IN_NO_FONT))
    return (ours.size, bytes(ours)) != (box.size, bytes(box))


@functools.cache
def _unshaped(name: str) -> ImageFont.FreeTypeFont | None:
    """Shaping would add to the box of a missing accent, and so hide it."""
    with contextlib.suppress(OSError):
        return _font(name).font_variant(layout_engine=ImageFont.Layout.BASIC)
    return None


@functools.cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    font = ImageFont.truetype(name, _SIZE - 1) if name else ImageFont.load_default(_SIZE)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font
