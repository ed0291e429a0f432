"""The manual's Python examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from kcnn.cli.app import build_app
from kcnn.runs.backend import import_mlflow

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@every_page
def test_python_examples_run(page, store, request):
    request.addfinalizer(lambda: import_mlflow().set_tracking_uri(None))  # an example sets it
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


@every_page
def test_commands_parse(page):
    app = build_app(None)
    for block in blocks(page, "(?:sh|bash|console)"):
        for line in re.findall(
            r"^(?:\$ )?kcnn (.*?)(?: [>|&].*)?$", block.replace("\\\n", " "), re.M
        ):
            _, given, _ = app.meta.parse_args(shlex.split(line, comments=True), exit_on_error=False)
            command, *_ = app.parse_args(given.args, exit_on_error=False)
            assert command.__name__ == line.split()[0]


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
