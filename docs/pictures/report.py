"""Photographs two parts of a run's report, side by side. It needs chromium on PATH.

kcnn report RUN -o report.html
python docs/pictures/report.py report.html
"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright

WIDTH = 800

with sync_playwright() as playwright:
    tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    tab.set_viewport_size({"width": WIDTH, "height": 600})
    tab.goto(Path(sys.argv[1]).resolve().as_uri())
    last = tab.locator("figure").nth(3).bounding_box()
    inside = tab.locator("section", has_text="Inside the model").bounding_box()
    page = Image.open(io.BytesIO(tab.screenshot(full_page=True))).convert("RGB")

heights = round(last["y"] + last["height"]) + 16, round(inside["height"]) + 32
picture = Image.new("RGB", (2 * WIDTH, max(heights)), "white")
for column, (top, height) in enumerate(zip((0, round(inside["y"]) - 24), heights, strict=True)):
    picture.paste(page.crop((0, top, WIDTH, top + height)), (column * WIDTH, 0))
picture = ImageOps.expand(picture, 1, "#d8dee4").quantize(256, dither=Image.Dither.NONE)
picture.save(Path(__file__).with_suffix(".png"), optimize=True)
