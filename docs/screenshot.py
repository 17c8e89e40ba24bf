"""Writes the README's figure, and takes its picture from the example report: python docs/screenshot.py"""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from shapetrace.targets import prepare

DOCS = Path(__file__).resolve().parent
REPORT = (DOCS.parent / "reports/examples/dlinear/index.html").as_uri()
WIDTH, HEIGHT, GAP = 860, 724, 10
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def write_figure() -> None:
    svg = prepare("autoformer", toy=True).trace().show("overview", "svg")
    (DOCS / "figure.svg").write_text(svg + "\n", encoding="utf-8")


def take_picture() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.goto(f"{REPORT}#DLinear.encoder")
        page.add_style_tag(content="#selection { display: none } html { scroll-padding-top: 56px }")
        shots = [page.screenshot()]
        page.goto(f"{REPORT}#DLinear.encoder/step-5")
        page.locator(".step.selected .values-after .cell").nth(2).click()
        shots.append(page.screenshot())
    picture = Image.new("RGB", (2 * WIDTH + GAP, HEIGHT), "#c9ced6")
    for place, shot in enumerate(shots):
        picture.paste(Image.open(io.BytesIO(shot)), (place * (WIDTH + GAP), 0))
    picture.quantize(256).save(DOCS / "report.png", optimize=True)


if __name__ == "__main__":
    write_figure()
    take_picture()
