"""An image as a viewer shows it: upright, on white, at one size.

Exports carry a copy of this file, so it imports nothing of kcnn's.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

# Only these, whatever the extension: some of Pillow's other readers start external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class ImageConverter:
    """A freshly opened image, which it alters, to (height, width, channels) from 0 to `white`."""

    def __init__(self, reading: Mapping[str, Any]) -> None:
        self.height, self.width, self.channels = reading["shape"]
        self.resize, self.dtype = reading["resize"], reading["dtype"]
        self.gain = reading["white"] / 255

    def __call__(self, image: Image.Image) -> np.ndarray:
        side = 2 * max(self.height, self.width)
        image.draft(None, (side, side))  # a JPEG can skip detail that resizing would discard
        ImageOps.exif_transpose(image, in_place=True)
        if is_deep(image.mode):
            return self.scale(self._convert_deep(image))
        if image.has_transparency_data and self.channels != 4:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        pixels = np.asarray(self._fit(image.convert(MODES[self.channels])))
        return self.scale(pixels.reshape(self.height, self.width, self.channels))

    def scale(self, pixels: np.ndarray) -> np.ndarray:
        return pixels if self.gain == 1 else pixels * self.gain

    def _convert_deep(self, image: Image.Image) -> np.ndarray:
        """Pillow's own conversion clips 16-bit values at 255."""
        values = np.asarray(image, np.float32) / (1 if image.mode == "F" else 257)
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinite values")
        grey = np.asarray(self._fit(Image.fromarray(values)))
        if self.dtype == "uint8":
            grey = grey.round().clip(0, 255)
        return np.dstack([grey, grey, grey, np.full_like(grey, 255)][: self.channels])

    def _fit(self, image: Image.Image) -> Image.Image:
        size, method = (self.width, self.height), Image.Resampling.BILINEAR
        if self.resize == "crop":
            return ImageOps.fit(image, size, method)
        if self.resize == "pad":
            return ImageOps.pad(image, size, method)
        return image.resize(size, method)


def is_deep(mode: str) -> bool:
    return mode[0] in "IF"
