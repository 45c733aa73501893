"""Six pictures of two classes, to be laid out in any way."""

import io
from pathlib import Path

from PIL import Image

from cfx_runtime.datasets.labels import Classes

ANIMALS = Classes(("cat", "dog"))
IDS, LABELS = [f"{n:04}" for n in range(1, 7)], ["cat", "dog"] * 3
TRUTH = {name: (n % 2,) for n, name in enumerate(IDS)}


def dot(level=0):
    Image.new("L", (1, 1), level).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pictures(prefix):
    return [f"{prefix}{name}.png" for name in IDS]


def folders(prefix):
    return [f"{prefix}{label}/{name}.png" for name, label in zip(IDS, LABELS, strict=True)]


def table(header, row):
    lines = [header]
    for n, (name, label) in enumerate(zip(IDS, LABELS, strict=True)):
        numbers = {"number": n + 1, "row": 6 - n, "shard": n // 3, "cat": 1 - n % 2, "dog": n % 2}
        lines.append(row.format(id=name, label=label, **numbers))
    return "\n".join(lines)


def lay_out(files):
    """In the working folder. Each is a picture's name, or a name and a text."""
    for file in files:
        name, content = (file, dot()) if isinstance(file, str) else (file[0], file[1].encode())
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
