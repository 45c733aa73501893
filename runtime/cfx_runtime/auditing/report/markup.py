"""HTML in which everything is text, unless `tag` made it."""

import html
from collections.abc import Iterable

_EMPTY_ELEMENTS = ("img", "meta")


class Markup(str):
    """Safe to write as it is."""


Content = str | None | Iterable["Content"]


def tag(selector: str, /, *content: Content, **attributes: object) -> Markup:
    """`selector` is `name` or `name.class`. In an attribute's name, `_` stands for `-`."""
    name, *classes = selector.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    pairs = (f' {x.replace("_", "-")}="{html.escape(str(y))}"' for x, y in attributes.items())
    end = "" if name in _EMPTY_ELEMENTS else f"</{name}>"
    return Markup(f"<{name}{''.join(pairs)}>{_written(content)}{end}")


def _written(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(content, quote=False)
    return "".join(map(_written, content or ()))


def size(text: str) -> int:
    """In bytes of the page."""
    return len(text.encode(errors="backslashreplace"))
