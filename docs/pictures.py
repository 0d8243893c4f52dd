"""Make the manual's pictures from the drawn flowers: python -m docs.pictures [PAGE …]

A picture below an example shows that example's result. The panels are photographed in a real JupyterLab.
"""

import io
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps
from playwright.sync_api import Page, sync_playwright

import workbench as wb
from docs.examples import examples_of
from tests.end_to_end.jupyter import CHROMIUM, has_no_empty_tiles, press, running_lab, sees, tile
from workbench import augment as aug
from workbench import samples
from workbench.image.pixels import Pixels
from workbench.viz import markup
from workbench.viz.grid import scaled

DOCS = Path(__file__).parent.resolve()
# In this order, since a page opens what the earlier ones wrote.
PAGES = ["layouts", "converting", "records", "cleaning", "augmentation", "own-steps", "other-libraries", "batches"]
PAGES += ["classic", "training", "evaluating", "exporting", "exploring"]
WIDTH = 1000  # pixels, which is room for six previewed images
MARGIN = 12
STYLE = """
:root { --jp-warn-color1: #f57c00; --jp-info-color1: #0097a7; --jp-success-color1: #388e3c }
body { font: 14px "Liberation Sans", Arial, sans-serif; color: #222; margin: 0 }
div { max-height: none !important }
table { border-collapse: collapse }
tr { border-bottom: 1px solid #eee }
"""
# Some results fill a picture better in another shape.
LAYOUTS = {
    "example.webp": "display: flex; gap: 24px",
    "extremes.webp": "width: 660px",
    "mistakes.webp": "width: 1100px",
}
FLOWER = 254  # the index of the gallery's flower
SIDE = 160  # pixels of the gallery's flower
# Each step with settings that are strong enough to see.
GALLERY = [
    aug.Resize(SIDE, fit="pad"),
    aug.CenterCrop(SIDE),
    aug.RandomCrop(SIDE),
    aug.RandomResizedCrop(SIDE, 0.3, 0.4),
    aug.Pad(30),
    aug.Flip(p=1),
    aug.QuarterTurns(),
    aug.Rotate(40),
    aug.Shear(30),
    aug.Zoom(0.6, 0.7),
    aug.Shift(0.3),
    aug.Perspective(0.2),
    aug.Brightness(0.4),
    aug.Exposure(0.5, 0.6),
    aug.Gamma(2, 2.5),
    aug.Contrast(0.4, 0.5),
    aug.AutoContrast(),
    aug.Equalize(),
    aug.Clahe(4),
    aug.Saturation(1.8, 2),
    aug.Hue(120),
    aug.Greyscale(),
    aug.Posterize(2, 2),
    aug.Solarize(0.5, 0.6),
    aug.Blur(6),
    aug.Sharpen(8, 10),
    aug.Noise(0.3),
    aug.JpegQuality(3, 5),
    aug.Cutout(0.4, p=1),
    aug.Clip(),
    aug.Standardize(),
    aug.Normalize(),
    aug.OneOf([aug.Greyscale(), aug.Flip("vertical")]),
    aug.RandAugment(2, 15),
    aug.TrivialAugment(),
    aug.MixUp(20),
    aug.CutMix(20),
]
PANEL_PICTURES = ["convert.webp", "browse.webp", "augment.webp", "train.webp", "map.webp"]
AUGMENTING = """from workbench import augment as aug
steps = [aug.RandomResizedCrop(160), aug.Flip(), aug.Rotate(25, fill="reflect"), aug.Exposure(), aug.Saturation()]
wb.AugmentPanel("flower_records", wb.Recipe([*steps, aug.Cutout(0.25), aug.Clip()]))"""


def photograph(browser: Page, html: str, name: str) -> None:
    """Save the HTML as a picture, cropped to its content."""
    browser.set_content(f'<!doctype html><style>{STYLE}</style><body style="{LAYOUTS.get(name, "")}">{html}')
    image = Image.open(io.BytesIO(browser.screenshot(full_page=True))).convert("RGB")
    content = image.crop(ImageChops.invert(image).getbbox())
    ImageOps.expand(content, MARGIN, "white").save(DOCS / "images" / name, quality=88, method=6)


def four_findings(findings: list[wb.Finding]) -> str:
    """The whole audit is several screens long."""
    kinds = ["label-conflict", "near-duplicate", "split-leak"]
    chosen = [finding for finding in findings if finding.kind in kinds or "dark image" in finding.message]
    cells = "".join(f"<div>{finding._repr_html_()}</div>" for finding in chosen)
    return f'<div style="display: grid; grid-template-columns: 1fr 1fr; gap: 8px 24px">{cells}</div>'


def gallery(photos: Path) -> str:
    """Show one flower after each step. Of several random results, take the one that differs most."""
    data = wb.open_dataset(photos)
    pair = wb.Arrays([data[FLOWER].image, data.filter("tulips")[0].image], ["first", "second"])
    square = aug.Resize(SIDE, fit="crop")

    def results(*steps: aug.Step) -> list[Pixels]:
        shown = wb.preview(pair, wb.Recipe(steps), view="draws", count=6, position=position)
        return [scaled(pixels, 118) for pixels, _ in shown._figure()[0].tiles]

    position = list(wb.preview(pair).indices).index(0)
    (original, *_) = results(square)
    tiles = [(original, "The original")]
    for step in GALLERY:
        candidates = results(step) if hasattr(step, "size") else results(square, step)
        strongest = max(candidates, key=lambda pixels: np.abs(pixels.astype(int) - original).mean())
        tiles.append((strongest, type(step).__name__))
    return markup.tiles(tiles, side=118)


def mislabel(photos: Path) -> None:
    """Move six flowers into the next class's folder."""
    folders = sorted(photos.iterdir())
    for number in range(6):
        source = folders[number % 5]
        target = folders[(number + 1) % 5]
        (source / f"{source.name}_{10 + number:03}.jpg").rename(target / f"IMG_{number + 1}.jpg")


def show_results(browser: Page, page: str) -> None:
    examples = examples_of(DOCS / f"{page}.md")
    last = max(position for position, example in enumerate(examples) if example.picture)
    variables: dict[str, object] = {}
    for example in examples[: last + 1]:
        result = example.run(variables)
        if example.picture == "audit.webp":
            photograph(browser, four_findings(result), example.picture)
        elif example.picture and example.picture not in PANEL_PICTURES:
            photograph(browser, result._repr_html_(), example.picture)


def photograph_panel(page: Page, name: str) -> None:
    has_no_empty_tiles(page)
    page.mouse.move(0, 0)
    page.wait_for_timeout(1000)  # for the tiles that are being replaced
    image = Image.open(io.BytesIO(page.locator(".wb-panel").first.screenshot())).convert("RGB")
    image.save(DOCS / "images" / f"{name}.webp", quality=88, method=6)


def show_panels(folder: Path) -> None:
    samples.faulty_flowers("faulty_flowers")
    samples.drawn_flowers("flowers")  # since some of the photos have been given wrong labels
    with running_lab(folder) as lab:
        page = lab.run('wb.Workbench("flowers")')
        sees(page, "validation ·")
        photograph_panel(page, "convert")

        page = lab.run('wb.BrowserPanel("faulty_flowers")')
        has_no_empty_tiles(page)
        press(page, "Find problems")
        sees(page, "Found")
        page.get_by_title("All", exact=True).click()
        sees(page, "129 shown")
        tile(page, 7).click()
        page.keyboard.press("d")
        photograph_panel(page, "browse")

        page = lab.run(AUGMENTING)
        page.locator(".wb-main", has_text="Rotate").click()
        sees(page, "ms an image")
        photograph_panel(page, "augment")

        page = lab.run('panel = wb.TrainingPanel("flower_records", "runs/small", epochs=8)\npanel.start()\npanel')
        sees(page, "Weakest class")
        photograph_panel(page, "train")

        page = lab.run('wb.embed("photos").map()')
        page.get_by_title("Suspect labels").click()
        photograph_panel(page, "map")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["WORKBENCH_DATA"] = folder  # which has no real photos
        photos = samples.drawn_flowers("photos").path
        with sync_playwright() as playwright:
            chromium = playwright.chromium.launch(executable_path=CHROMIUM)
            browser = chromium.new_page(viewport={"width": WIDTH, "height": 100})
            photograph(browser, gallery(photos), "gallery.webp")
            for page in sys.argv[1:] or PAGES:
                if page == "exploring":
                    mislabel(photos)
                show_results(browser, page)
        show_panels(Path(folder))


if __name__ == "__main__":
    main()
