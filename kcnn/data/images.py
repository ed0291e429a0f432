"""Image files: the size and colours that suit a set of them, and decoding within the limits."""

import os
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from kcnn.data.decoding import RicherFile, Unreadable
from kcnn.data.limits import MAX_PIXELS
from kcnn.data.options import FileOptions
from kcnn.data.pixels import FORMATS, MODES, ImageConverter, is_deep
from kcnn.data.reading import Reading
from kcnn.errors import DataError, RecipeError

OPTIONS = {"size", "channels", "resize"}

_KEPT_SIDE, _REDUCED_SIDE = 96, 64
_SMALL_FILE = 1 << 16
_ORIENTATION = 0x0112
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def plan(files: Sequence[str], options: FileOptions) -> tuple[Reading, list[str]]:
    if options.channels not in (None, *MODES):
        raise RecipeError(f"Images have 1, 3 or 4 channels; got data.channels={options.channels}.")
    sizes, modes = [], set()
    for file in files:
        with suppress(Exception), _open(file) as image:  # decoding will report it
            # Asking a PNG for its EXIF would decode it.
            turned = image.format != "PNG" and image.getexif().get(_ORIENTATION, 1) > 4
            sizes.append(image.size if turned else image.size[::-1])
            modes.add(image.mode)
    height, width = (round(median(side)) for side in zip(*sizes or [(1, 1)], strict=True))
    notes = []
    if options.size:
        height, width = options.size[0], options.size[-1]
    elif max(height, width) > _KEPT_SIDE or len(set(sizes)) > 1:
        usual = f"{height} × {width}"
        scale = _REDUCED_SIDE / max(height, width) if max(height, width) > _KEPT_SIDE else 1
        height, width = (max(1, round(side * scale)) for side in (height, width))
        notes.append(f"Images, typically {usual}, are read at {height} × {width} (data.size).")
    reading = Reading(
        kind="image",
        shape=(height, width, options.channels or (3 if any(map(_is_colour, modes)) else 1)),
        dtype="float32" if any(map(is_deep, modes)) else "uint8",
        resize=options.resize or "stretch",
        white=255,
    )
    return reading, notes


class Decoder:
    """With `planned_by`, a file that the reading would lose colour or depth of is not accepted."""

    def __init__(self, reading: Reading, planned_by: FileOptions | None = None) -> None:
        if not reading.takes_files:
            raise DataError(
                f"The model was trained on arrays ({reading.describe()}) whose values are not "
                "plain pixels. Give it arrays prepared in the same way, not image files."
            )
        self.reading, self.planning = reading, planned_by is not None
        self.any_channels = planned_by is not None and planned_by.channels is None
        self.height, self.width, self.channels = reading.shape
        self.convert = ImageConverter(reading.model_dump())
        self.direct = self.height * self.width <= _SMALL_FILE and self.channels < 4

    def __call__(self, file: str) -> np.ndarray:
        if self.direct and (pixels := self._decode_small_jpeg(file)) is not None:
            return self.convert.scale(pixels)
        with _open(file) as image:
            self._check_richness(image.mode)
            return self.convert(image)

    def _decode_small_jpeg(self, file: str) -> np.ndarray | None:
        """The same pixels as Pillow's in a tenth of the time, for a JPEG that needs no change."""
        descriptor = os.open(file, _READ)
        try:
            content = os.read(descriptor, _SMALL_FILE)
        finally:
            os.close(descriptor)
        if content[:2] != b"\xff\xd8" or b"\xff\xe1" in content:  # that segment may rotate it
            return None
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
            fits = colours == "Gray" or (colours == "YCbCr" and self.channels == 3)
            if fits and height == self.height and width == self.width:
                return simplejpeg.decode_jpeg(content, "RGB" if self.channels == 3 else "GRAY")
        except (ValueError, KeyError):
            pass
        return None

    def _check_richness(self, mode: str) -> None:
        if _is_colour(mode) and self.channels == 1 and self.any_channels:
            raise RicherFile(self.reading.override({"shape": (self.height, self.width, 3)}))
        if is_deep(mode) and self.reading.dtype == "uint8" and self.planning:
            raise RicherFile(self.reading.override({"dtype": "float32"}))


def _open(file: str) -> Image.Image:
    too_large = Unreadable(f"has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        raise Unreadable("is not a JPEG, PNG, WebP, TIFF, BMP or GIF image") from None
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise too_large
    return image


def _is_colour(mode: str) -> bool:
    return not is_deep(mode) and mode not in ("1", "L", "LA")
