"""The reports in Chromium, offline, on a desktop's and a phone's width."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.inspection.conftest import CLASSES, MARKUP

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

MEASURE = """images => images.map(image =>
    ({decoded: image.naturalWidth, ...image.getBoundingClientRect().toJSON()}))"""


@pytest.fixture(scope="module")
def _tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        tab, events = browser.new_page(offline=True), []
        for event in "console", "dialog", "pageerror":
            tab.on(event, lambda found: events.append(found))
        tab.on("request", lambda it: it.url.startswith(("data:", "file:")) or events.append(it))
        yield tab, events
        browser.close()


@pytest.fixture
def tab(_tab):
    tab, events = _tab
    yield tab
    assert not events


@pytest.mark.parametrize("kind", ["run", "search", "study", "experiment"])
def test_every_figure_shows_at_each_width(project, tab, kind):
    report = project.reports[kind]
    tab.goto(report.path.as_uri())
    tab.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    for width, columns in (1280, 2), (360, 1):
        tab.set_viewport_size({"width": width, "height": 740})
        images = tab.eval_on_selector_all("img", MEASURE)
        assert len(images) == len(report.figures)
        assert all(image["decoded"] and image["width"] >= 320 for image in images)
        assert len({image["left"] for image in images}) == columns
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        answer = tab.locator("#answer")
        assert answer.inner_text() == report.answer
        assert answer.bounding_box()["y"] + answer.bounding_box()["height"] < 400


def test_names_stay_text(project, tab):
    tab.goto(project.reports["run"].path.as_uri())
    assert tab.locator("h1").inner_text() == f"../{MARKUP}"
    assert set(CLASSES) < set(tab.locator("td").all_text_contents())
    assert tab.locator("script, img[onerror]").count() == 0
    tab.goto(tab.get_by_alt_text("Scores by class").get_attribute("src"))  # as a saved figure
    assert set(CLASSES[1:]) < set(tab.locator("text").all_text_contents())
    assert tab.locator("script, img, parsererror").count() == 0


def test_a_notebook_shows_the_page_inline(project, tab):
    report = project.reports["run"]
    tab.goto("about:blank")
    tab.set_content(f"<h1>Notebook</h1>{report._repr_html_()}")
    frame = tab.frame_locator("iframe")
    assert frame.locator("#answer").inner_text() == report.answer
    assert all(image["decoded"] for image in frame.locator("img").evaluate_all(MEASURE))
    assert tab.locator("h1").all_inner_texts() == ["Notebook"]
