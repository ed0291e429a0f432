"""What all figures share: the width of a paper's column, one style, and a caption."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import commonprefix
from typing import Any

import matplotlib
from matplotlib import rcsetup, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from kcnn.runs.sheets import show_cell

WIDTH = 3.6  # inches. At this width the text is also readable on a phone.

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, RED, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
COLOURS = (BLUE, RED, GREEN, "#cc79a7", ORANGE, "#56b4e9", "#000000", "#8c6d31")
INK, GREY, PALE = "#1f2328", "#6e7781", "#c9d1d9"

_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 8,
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a class's name is a dollar sign
    "text.usetex": False,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": False,
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.borderaxespad": 0.2,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {
            "labelsize": 7.5,
            "color": GREY,
            "labelcolor": INK,
            "major.size": 2.5,
            "major.width": 0.6,
            "major.pad": 2,
        }.items()
    },
    "image.composite_image": False,
    "savefig.dpi": 300,
    "svg.fonttype": "none",  # text stays text, so a browser can show any script
    "svg.hashsalt": "kcnn",
    "pdf.fonttype": 42,
}


@contextmanager
def styled() -> Iterator[None]:
    """A block or a decorator. The user's own matplotlib settings are back afterwards."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield


@contextmanager
def any_script() -> Iterator[None]:
    """In an SVG, the viewer's fonts supply the letters that matplotlib's lack."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Chart(Figure):
    """A matplotlib figure that also says in words what it shows."""

    def __init__(self, heading: str, height: float, *, layout: Any = "constrained") -> None:
        super().__init__(figsize=(WIDTH, height), layout=layout, facecolor="white")
        self.heading, self.caption = heading, ""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():  # ticks are made, and fonts chosen, only now
            super().savefig(*arguments, **options)

    def as_svg(self) -> str:
        text = io.StringIO()
        with any_script():
            self.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()

    def _repr_svg_(self) -> str:
        return self.as_svg()

    def add_key(self, axes: Axes, columns: int = 4) -> None:
        """A legend above the panels, where it hides nothing."""
        lines: list[Any] = [*axes.lines, *axes.collections, *axes.containers]
        named = [each for each in lines if not str(each.get_label()).startswith("_")]
        self.legend(handles=named, loc="outside upper left", ncols=columns)


def shorten(value: object, longest: int = 18, tail: int | None = None) -> str:
    """On one line. The end stays, since names often differ only there."""
    text = "none" if value is None else show_cell(value)
    if len(text) <= longest:
        return text
    tail = (longest - 1) // 3 if tail is None else tail
    return f"{text[: longest - 1 - tail]}…{text[len(text) - tail :]}"


def abbreviate(values: Sequence[object], longest: int) -> list[str]:
    """Short names that still tell the values apart. What all begin with goes first."""
    names = [shorten(value, 1000) for value in values]
    if len(set(names)) > 1 and max(map(len, names)) > longest:
        start = commonprefix(names)  # noqa: RUF071 (these are no paths)
        shared = len(re.sub(r"[A-Z]?[a-z]*\d*$", "", start))  # up to the last whole word
        if 3 < shared < min(map(len, names)):
            names = [f"…{name[shared:]}" for name in names]
    for tail in None, 0, longest // 2, longest - 1:
        if len(set(short := [shorten(name, longest, tail) for name in names])) == len(set(names)):
            return short
    return [f"{shorten(name, longest - 4)} #{place}" for place, name in enumerate(names)]


def spell_metric(name: str) -> str:
    words = {"val": "validation", "mae": "MAE", "rmse": "RMSE", "auc": "AUC", "f1": "F1"}
    return " ".join(words.get(word, word) for word in name.split("_"))


def spell_score(name: str, value: float) -> str:
    return f"{value:.1%}" if "accuracy" in name else f"{value:.4g}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def label_scores(axis: Axis, metric: str) -> None:
    if "accuracy" in metric:
        show_percent(axis)


def show_percent(axis: Axis) -> None:
    axis.set_major_formatter(lambda value, _: f"{round(100 * value, 6) + 0:g}%".replace("-", "−"))


def show_whole(axis: Axis, most: int = 7) -> None:
    axis.set_major_locator(
        ticker.MaxNLocator(most, steps=(1, 2, 5, 10), integer=True, min_n_ticks=1)
    )


def show_logarithm(axes: Axes, which: str, values: Sequence[float]) -> None:
    """A logarithmic axis with plain numbers on it, and enough of them on a short range."""
    getattr(axes, f"set_{which}scale")("log")
    axis, ratio = getattr(axes, f"{which}axis"), max(values) / min(values)
    if ratio < 4:
        axis.set_major_locator(ticker.MaxNLocator(4))
    else:
        steps = (1, 2, 5) if ratio < 20 else (1, 3) if ratio < 200 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: _spell_tick(value))


def _spell_tick(value: float) -> str:
    for size, prefix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if value >= size:
            return f"{value / size:g}{prefix}"
    return f"{value:g}"


def name_rows(axes: Axes, names: Sequence[object], longest: int = 26) -> None:
    """One row a name, from the top down."""
    axes.set_yticks(range(len(names)), abbreviate(names, longest))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
