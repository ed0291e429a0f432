"""A report's content, and the one HTML page that holds it."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata

from jinja2 import Environment, PackageLoader, StrictUndefined

from kcnn.inspection.charts import Chart
from kcnn.runs.sheets import show_cell


@dataclass
class Table:
    heading: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    folded: bool = False  # shown only when opened


@dataclass
class Section:
    title: str
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


@dataclass
class Page:
    kind: str  # run, search, study or experiment
    title: str
    about: list[str]  # a few words each: the data, the id
    answer: str
    sections: list[Section] = field(default_factory=list)
    highlights: list[tuple[str, str]] = field(default_factory=list)  # a label and its value
    notes: list[str] = field(default_factory=list)  # what is left out, and why

    def render(self) -> str:
        environment = Environment(
            loader=PackageLoader("kcnn.inspection"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(address=_as_address, cell=_spell_cell, text=show_cell)
        sections = [section for section in self.sections if section.charts or section.tables]
        template = environment.get_template("page.html")
        return template.render(page=self, sections=sections, version=metadata.version("kcnn"))


def _as_address(chart: Chart) -> str:
    """As an image, a figure can be saved from the browser, and can run nothing."""
    return f"data:image/svg+xml;base64,{b64encode(chart.as_svg().encode()).decode()}"


def _spell_cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else show_cell(value)
