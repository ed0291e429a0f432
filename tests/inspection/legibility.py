"""Checks a figure as a reader would: all text is inside it, and no word lies on another."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.transforms import Bbox

from kcnn.inspection.charts import any_script, styled


class _Reader(RendererAgg):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.written = []

    def draw_text(self, gc, x, y, s, prop, angle, ismath=False, mtext=None):
        assert not ismath
        if mtext:
            self.written.append((s, angle, mtext.get_window_extent(self)))


def read_texts(chart):
    canvas = FigureCanvasAgg(chart)
    reader = _Reader(*canvas.get_width_height(), chart.dpi)
    with styled(), any_script():
        chart.draw(reader)
    for text, _, box in reader.written:
        assert Bbox.union([chart.bbox.padded(2), box]).bounds == chart.bbox.padded(2).bounds, text
    upright = [(text, box.padded(-1)) for text, angle, box in reader.written if angle % 90 == 0]
    for (one, first), (other, second) in combinations(upright, 2):
        assert not first.overlaps(second), (chart.heading, one, other)
    assert chart.caption.endswith(".")
    assert chart.get_figheight() < 5.5
    return [text for text, *_ in reader.written]
