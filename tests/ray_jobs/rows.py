"""Read the rows that the stage writes."""

import dataclasses
import io
import json

import numpy as np
from PIL import Image

import cfx_runtime as cfx


def as_explanation(row):
    fields = {field.name: row[field.name] for field in dataclasses.fields(cfx.Explanation)}
    fields["image"] = row["image"] and np.asarray(Image.open(io.BytesIO(row["image"])))
    fields["concepts"] = tuple((item["name"], item["weight"]) for item in row["concepts"])
    fields["options"] = json.loads(row["options"])
    return cfx.Explanation(**fields)
