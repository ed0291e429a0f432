"""Small pictures in rows: samples of any rank, heat maps over them, filters and feature maps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path
from scipy import ndimage

from kcnn.data.dataset import Kind
from kcnn.inspection.charts import COLOURS, INK, PALE, WIDTH, Chart, any_script, shorten

GAP = 0.06  # inches
LINE = 0.125  # the height of a line of text
_MOST_PIXELS = 128  # along a tile's side
_MOST_POINTS = 300


class Box(NamedTuple):
    """In inches from the chart's top left corner."""

    left: float
    top: float
    width: float
    height: float

    @property
    def extent(self) -> tuple[float, float, float, float]:
        return self.left, self.left + self.width, self.top + self.height, self.top


def infer_kind(x: np.ndarray, kind: Kind | None) -> Kind:
    """How to draw this batch. A sound without a frequency axis is drawn as a series."""
    usual: dict[int, Kind] = {4: "image", 5: "volume"}
    return "sound" if kind == "sound" and x.ndim == 4 else usual.get(x.ndim, "series")


def as_plane(values: np.ndarray, kind: Kind) -> np.ndarray:
    """A volume is seen along its first axis, and a spectrogram with time from left to right."""
    if kind == "sound":
        return np.swapaxes(values, 0, 1)[::-1]
    return values.mean(axis=0) if kind == "volume" else values


def aspect_of(sizes: Sequence[int], kind: Kind) -> float:
    """A tile's height over its width."""
    if kind == "series":
        return 0.5
    height, width = sizes[::-1] if kind == "sound" else sizes[-2:]
    return float(np.clip(height / width, 0.4, 1.5))


def stretch(values: np.ndarray) -> np.ndarray:
    values = values.astype("float32")
    return (values - values.min()) / (np.ptp(values) or 1)


class Gallery:
    """Rows go from the top down, and the chart grows with them.

    All tiles share one set of axes: a set for each would take ten times as long to draw.
    """

    def __init__(self, heading: str) -> None:
        self.chart = Chart(heading, 1, layout=None)
        self.axes = self.chart.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()
        self._bottom = 0.02

    def add_line(self, text: str) -> None:
        self.write(Box(0.02, self._bottom - 0.015, WIDTH - 0.04, 0), text)
        self._bottom += LINE + 0.025

    def add_tiles(self, count: int, columns: int, aspect: float, lines: int = 0) -> list[Box]:
        """Places for tiles, each with room for this many lines beneath it."""
        width = (WIDTH - 0.04 - GAP * (columns - 1)) / columns
        pitch = width * aspect + GAP + lines * LINE + 0.03 * bool(lines)
        boxes = [
            Box(0.02 + column * (width + GAP), self._bottom + row * pitch, width, width * aspect)
            for row, column in (divmod(index, columns) for index in range(count))
        ]
        self._bottom += -(-count // columns) * pitch
        return boxes

    def write(self, box: Box, text: str, tail: str = "", line: int = 0, colour: str = INK) -> None:
        """Beneath the box. `text` is shortened until it fits there together with `tail`."""
        font = FontProperties(size=7.5)
        for longest in range(min(len(text), 60), -1, -1):
            fitted = shorten(text, max(longest, 1)) + tail
            with any_script():
                points, *_ = text_to_path.get_text_width_height_descent(fitted, font, False)
            if points / 72 <= box.width + GAP / 3:
                break
        baseline = box.top + box.height + (line + 1) * LINE - 0.005
        self.axes.text(box.left, baseline, fitted, fontproperties=font, color=colour)

    def paint(self, box: Box, plane: np.ndarray, **options: Any) -> None:
        shrink = [min(1, _MOST_PIXELS / size) for size in plane.shape[:2]]
        if min(shrink) < 1:
            plane = ndimage.zoom(plane, [*shrink, 1][: plane.ndim], order=1)
        style: dict[str, Any] = {"vmin": 0, "vmax": 1, "cmap": "gray", **options}
        self.axes.imshow(plane, extent=box.extent, aspect="auto", interpolation="none", **style)

    def frame(self, box: Box) -> None:
        self.axes.add_artist(
            Rectangle(box[:2], *box[2:], fill=False, edgecolor=PALE, linewidth=0.5, zorder=3)
        )

    def trace(self, box: Box, lines: np.ndarray, colours: Sequence[str] = COLOURS) -> None:
        """`lines` is (steps, lines), from 0 to 1."""
        if len(lines) > _MOST_POINTS:  # the extremes of each stretch, so that no peak is lost
            parts = np.array_split(lines, _MOST_POINTS // 2)
            lines = np.array([end.reduce(part) for part in parts for end in (np.fmin, np.fmax)])
        across = box.left + box.width * (np.arange(len(lines)) + 0.5) / len(lines)
        for line, colour in zip(lines.T, colours, strict=False):
            down = box.top + box.height * (0.92 - 0.84 * line)
            self.axes.plot(across, down, color=colour, linewidth=0.7)
        self.frame(box)

    def show(
        self,
        box: Box,
        sample: np.ndarray,
        kind: Kind,
        heat: np.ndarray | None = None,
        among: Sequence[np.ndarray] = (),
    ) -> None:
        """`heat` runs from 0 to 1 over the sample. Samples `among` each other share a scale."""
        if kind == "series":
            if heat is not None:
                self.paint(box, heat[None], cmap="Oranges", vmax=1.7)
            lines = _stack(np.concatenate([sample, *among])[:, :6])[: len(sample)]
            self.trace(box, lines, COLOURS if heat is None else [INK] * lines.shape[1])
            return
        planes = np.array([as_plane(each, kind) for each in (sample, *among)])
        exact = sample.dtype == np.uint8 and kind == "image"
        plane = planes[0] / 255 if exact else stretch(planes)[0]
        coloured = kind == "image" and plane.shape[-1] in (3, 4)
        plane = plane[..., :3] if coloured else plane.mean(axis=-1)
        if heat is None:
            self.paint(box, plane, cmap="magma" if kind == "sound" else "gray")
            return
        grey = plane.mean(axis=-1) if coloured else plane
        glow = colormaps["inferno"](stretch(as_plane(heat, kind)))[..., :3]
        self.paint(box, 0.3 * grey[..., None] + 0.7 * glow)

    def finish(self, caption: str) -> Chart:
        self.chart.set_figheight(self._bottom)
        self.axes.set(xlim=(0, WIDTH), ylim=(self._bottom, 0))
        self.chart.caption = caption
        return self.chart


def _stack(channels: np.ndarray) -> np.ndarray:
    """Each channel in a band of its own, since their units may differ."""
    count = channels.shape[1]
    return (np.array([stretch(each) for each in channels.T]).T + np.arange(count)[::-1]) / count
