"""The pixels of a picture in a report."""

import base64
import io

import numpy as np
from PIL import Image


def pixels_of(image):
    jpeg = base64.b64decode(image.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"), int)
